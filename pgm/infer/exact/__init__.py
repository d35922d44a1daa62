"""Exact inference: one planner and one set of kernels, for cases, sequences and searches."""
