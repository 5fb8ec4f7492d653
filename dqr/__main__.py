"""`python -m dqr` is the `dqr` command."""

import sys

from dqr.cli import main

if __name__ == "__main__":
    sys.exit(main())
