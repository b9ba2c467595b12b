"""`python -m convoy`, which is how a sweep starts its jobs."""

import sys

from convoy.cli import main

if __name__ == "__main__":
    sys.exit(main())
