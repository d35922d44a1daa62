"""Generalized linear models, and the layers that an MLP shares with them."""

from pgm.families.glm.family import GLM, Softmax

__all__ = ["GLM", "Softmax"]
