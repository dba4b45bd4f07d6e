"""What ssljax is measured against. benchmarks/requirements.txt has their packages."""

import functools
import importlib.util
import sys

ABSENT = set()
"""The packages that this process has looked for in vain."""


@functools.cache
def installed(package):
    """Whether a peer can run. Without it, a benchmark still measures ssljax."""
    if importlib.util.find_spec(package) is None:
        print(f"Skipping {package}, which is not installed.", file=sys.stderr)
        ABSENT.add(package)
        return False
    return True
