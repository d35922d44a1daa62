"""Numba loops over flat arrays. They know integers and buffers, never names or models."""

import lazy_loader

# Numba is slow to import, and a model that is only read needs its families but no kernel.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
