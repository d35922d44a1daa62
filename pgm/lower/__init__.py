"""Lowering: a graph, its parameters and its evidence as the integer arrays that engines read."""
