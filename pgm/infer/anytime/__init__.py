"""Bounds and searches for graphs that are too wide for an exact plan."""
