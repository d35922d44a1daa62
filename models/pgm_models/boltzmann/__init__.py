"""Boltzmann machines and Hopfield networks."""
