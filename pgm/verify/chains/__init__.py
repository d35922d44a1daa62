"""Compares slice graphs at every length."""
