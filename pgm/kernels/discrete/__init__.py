"""Exact inference on tables: programs of sums of products, and the loops that run them."""
