"""`qspt train-slm`, as a file for `accelerate launch`."""

import sys

from qspt.scripts.cli import exit_at_once, main

if __name__ == "__main__":
    exit_at_once(main(["train-slm", *sys.argv[1:]]))
