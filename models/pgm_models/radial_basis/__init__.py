"""Radial basis function networks."""

from pgm_models.radial_basis.graphs import RadialBasis

__all__ = ["RadialBasis"]
