"""Objectives over a vector of parameters, and the optimizers that raise them."""
