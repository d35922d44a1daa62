"""Adaptive Gauss-Hermite quadrature."""
