"""The entry point of a checkout; the `convoy` command is the same program."""

import sys

from convoy.cli import main

if __name__ == "__main__":
    sys.exit(main())
