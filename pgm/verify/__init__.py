"""Shows that two models are the same, and checks families, engines and samplers."""

import lazy_loader

from pgm.reference.extras import naming_the_extra

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = naming_the_extra(_load)
