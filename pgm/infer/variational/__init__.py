"""Engines that optimize a free energy."""
