"""The built-in families. The engine reaches them only through `Family`."""
