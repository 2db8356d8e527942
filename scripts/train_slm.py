"""`qspt train-slm`, as a file for `accelerate launch`."""

import atexit
import os
import sys

from qspt.scripts.cli import main

if __name__ == "__main__":
    status = main(["train-slm", *sys.argv[1:]])
    # Under ZeRO-3 the interpreter's teardown sometimes aborts, which would report a finished run as failed.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)
