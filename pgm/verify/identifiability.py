"""Identifiability is decided in `pgm.learn`, where fits use it too."""

from pgm.learn.identifiability import Identifiability, identifiable

__all__ = ["Identifiability", "identifiable"]
