"""Factor analysis and its linear-Gaussian relatives."""
