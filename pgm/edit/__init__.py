"""Changes to a network's arcs and factors. Each returns a new model."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
