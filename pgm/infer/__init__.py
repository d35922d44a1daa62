"""Inference engines. Each one's posterior reads the same way."""
