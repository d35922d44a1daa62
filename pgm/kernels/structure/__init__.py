"""Scores of families, and searches for the best network."""
