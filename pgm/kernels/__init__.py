"""Numba loops over flat arrays. They know integers and buffers, never names or models."""
