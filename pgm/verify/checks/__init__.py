"""Property checks for a family, an engine or a sampler."""
