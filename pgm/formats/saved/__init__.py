"""The .pgm format, which holds any model or graph."""
