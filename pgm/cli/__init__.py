"""The `pgm` command. Its modules load NumPy and the engines only once a command runs."""

from pgm.cli.application import main

__all__ = ["main"]
