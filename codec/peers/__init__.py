"""Codecs whose packages conflict with ours, each run by a child process in its own environment."""
