"""The conditional probability table, and its M-step."""

from pgm.families.table.family import Table

__all__ = ["Table"]
