"""Kernels of the Gaussian algebra, all in square-root form."""
