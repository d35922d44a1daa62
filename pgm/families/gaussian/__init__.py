"""The linear-Gaussian conditional, and its M-step."""

from pgm.families.gaussian.family import LinearGaussian

__all__ = ["LinearGaussian"]
