"""Private groundwork: pytrees, settings, checks, numerics, keys and files."""
