"""Generalized linear models, and what serves any regression."""
