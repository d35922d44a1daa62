"""Kernels that make plans: trees of products, their schedules and their instructions."""
