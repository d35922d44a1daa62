"""The one way in for data: any container, read by its labels, with every null as a gap."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
