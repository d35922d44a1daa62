"""The base of priors, which is defined beside the blocks that it is put on."""

from pgm.graph.parameters import Prior as Prior
