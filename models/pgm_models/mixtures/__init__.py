"""Mixtures: one hidden class chooses the distribution of what is seen."""
