"""`python -m ssljax` is the `ssljax` command."""

import sys

from ssljax.cli.main import start

if __name__ == "__main__":
    sys.exit(start())
