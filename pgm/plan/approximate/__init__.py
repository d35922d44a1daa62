"""Plans for the approximate engines, which run on one flat network of all rows."""
