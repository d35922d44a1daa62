"""Causal effects from data, and counterfactuals from a model."""
