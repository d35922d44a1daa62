"""Layered belief nets."""
