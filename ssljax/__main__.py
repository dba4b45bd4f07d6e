"""`python -m ssljax` is the `ssljax` command."""

import sys

from ssljax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
