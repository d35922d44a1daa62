"""Hypothesis strategies for graphs, models, evidence and data."""

import lazy_loader

from pgm.reference.extras import naming_the_extra

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = naming_the_extra(_load)
