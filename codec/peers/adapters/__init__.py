"""Scripts that run under a peer's interpreter: Python 3.9 or later, with nothing of qspt.

This folder leads `sys.path` there, so no file may have the name of a module that a peer imports.
"""
