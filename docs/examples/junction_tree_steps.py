"""From a directed graph to its junction tree, one step at a time."""

import networkx as nx
import numpy as np

import pgm
from pgm import structure

asia = pgm.read("asia")

# 1. Join the parents of each child, and drop the arrows.
arcs, moral = structure.to_networkx(asia), structure.moralize(asia)
married = {frozenset(edge) for edge in nx.difference(moral, arcs.to_undirected()).edges}
assert married == {frozenset({"tub", "lung"}), frozenset({"either", "bronc"})}

# 2. The cycle smoke - lung - either - bronc has no chord, so add one.
chordal = structure.triangulate(moral)
fill = [(a, b) for a, b, is_fill in chordal.edges(data="fill") if is_fill]
assert not nx.is_chordal(moral) and nx.is_chordal(chordal) and len(fill) == 1

# 3. Arrange the cliques in a tree, so that those which hold any one variable are connected.
tree = structure.clique_tree(chordal)
assert set(tree) == set(structure.maximal_cliques(chordal))
assert structure.has_running_intersection(tree)
for a, b, separator in tree.edges(data="separator"):
    print(sorted(a), sorted(b), "share", sorted(separator))

# 4. Messages between those small tables give the same answer as a sum over all 256 states.
evidence = {"dysp": "yes"}
passed = pgm.JunctionTree(asia).query(evidence)
summed = pgm.verify.Enumeration(asia).query(evidence)
assert all(np.allclose(passed[name], summed[name]) for name in summed)

for view in ("directed", "moral", "triangulated", "cliques"):
    pgm.draw.graph(asia, view).save(f"steps-{view}.dot")
