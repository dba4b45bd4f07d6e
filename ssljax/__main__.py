"""`python -m ssljax` is the `ssljax` command."""

import sys

from _ssljax_command import main

if __name__ == "__main__":
    sys.exit(main())
