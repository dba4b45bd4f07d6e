"""Bounds, divergences, and theorems checked by experiment.

The bounds take and return plain numbers, or arrays for a curve, and do not import JAX.
The names that need JAX load it when they are first used.

The theorems are numbered as in Tsiolis, A brief survey of semi-supervised learning and
its application in natural language processing:

1. The modified Yarowsky algorithm descends on an objective (Haffari and Sarkar, 2007).
2. Sample sizes, given a perfect and compatible hypothesis (Balcan and Blum, 2010).
3. Selection without a perfect hypothesis (Balcan and Blum, 2010).
4. Skip-gram factorizes shifted PMI (Levy and Goldberg, 2014).
"""

import lazy_loader as _lazy_loader

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
