"""`qspt eval`, as a file for `accelerate launch`."""

import sys

from qspt.scripts.cli import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
