from .enumeration import Enumeration as Enumeration
