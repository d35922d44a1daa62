"""Posteriors over parameters: Laplace's approximation, the evidence, Hamiltonian sampling."""
