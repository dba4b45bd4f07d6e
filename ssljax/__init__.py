"""Semi-supervised learning and learning under bias, in functional JAX."""

import lazy_loader as _lazy_loader

__version__ = "0.3.0"

# Each name of `__init__.pyi` is imported at its first use, since JAX takes a second.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
