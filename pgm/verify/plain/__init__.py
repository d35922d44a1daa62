"""Compares models that are not slices, or that have been unrolled."""
