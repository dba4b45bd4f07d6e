"""Sweeps and comparisons. The names listed here are aliases."""

__all__ = ["Explanation", "Trial", "cut_ratio", "estimate_shares", "weigh_by_loss"]
