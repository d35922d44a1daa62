"""Kernels of mean field and belief propagation."""
