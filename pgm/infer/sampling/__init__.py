"""Engines that run Markov chains."""
