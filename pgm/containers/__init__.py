"""Reads lists, dicts, NumPy, pandas, Polars and Arrow. It imports none of the last three."""
