"""Graph structure."""
