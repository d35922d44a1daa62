"""Observed real variables of a diagram, as soft evidence on its discrete ones."""

from collections import defaultdict
from collections.abc import Iterator

import networkx as nx
import numpy as np

from pgm.data.encoded import Data
from pgm.graph.factors import potential
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.rewriting import keyed
from pgm.infer.exact.junction_tree import JunctionTree
from pgm.queries.tables import Table


def likelihoods(model: Model, data: Data) -> Iterator[Table]:
    """One for each group of conditionals that hidden reals join, over the group's switches."""
    graph, variables = model.graph, model.variables
    owners = defaultdict[int, list[int]](list)
    for number, scopes in enumerate(graph.scopes):
        for child in scopes[:, -1].tolist() if not graph.factors[number].sizes[-1] else ():
            owners[child].append(number)
    # From each conditional, to those that it needs: of its own children, and of hidden parents.
    needs = nx.DiGraph([(-1, number) for seen in data.values for number in owners[seen]])
    for own in list(owners.values()):
        nx.add_cycle(needs, own)
    for number in list(needs.nodes - {-1}):
        hidden = set(graph.scopes[number][:, :-1].ravel().tolist()) - data.values.keys()
        needs.add_edges_from((number, other) for v in hidden for other in owners[v])
    needed = needs.subgraph(nx.descendants(needs, -1) if -1 in needs else ())
    for group in nx.weakly_connected_components(needed):
        scope = sorted({v for number in group for v in graph.scopes[number].ravel().tolist()})
        switches = [variables[v] for v in scope if variables.sizes[v]]
        evidence = {variables[v].name: data.values[v][0] for v in scope if v in data.values}
        evidence |= {
            variables[v].name: variables[v].states[data.codes[v, 0]]
            for v in scope
            if data.codes[v, 0] >= 0
        }
        if asked := [switch.name for switch in switches if switch.name not in evidence]:
            factors = [keyed(graph, number, model.parameters) for number in sorted(group)]
            factors += [potential([switch], np.ones(switch.size)) for switch in switches]
            posterior = JunctionTree(Model(Graph(factors))).query(evidence)
            yield Table(tuple(map(variables.number, asked)), np.asarray(posterior[asked]))
