"""Grids of settings, sweeps over them, and comparisons of learners."""
