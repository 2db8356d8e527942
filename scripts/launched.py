"""Any `qspt` command, as a stage of a recipe under `accelerate launch`.

A launcher reports every exit status but 0 as a crash, so here items that failed still give 0.
"""

import sys

from qspt.scripts.cli import ITEMS_FAILED, exit_at_once, main

if __name__ == "__main__":
    status = main(sys.argv[1:])
    exit_at_once(0 if status == ITEMS_FAILED else status)
