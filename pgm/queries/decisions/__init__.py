"""Influence diagrams: the best policy, and what information is worth."""
