"""The posteriors of the built-in families. They are imported on first use, since SciPy is slow."""
