"""Expectation-maximization: the loop, its M-step, and where its data are kept."""
