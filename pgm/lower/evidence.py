"""What the data observe, as far as it bears on a plan."""

import math

import numpy as np

from pgm.arrays import BoolArray
from pgm.data.encoded import Data
from pgm.graph.graph import Graph
from pgm.kernels.discrete.relevance import mark_ancestors
from pgm.lower.network import Network


def relevant(graph: Graph, data: Data) -> BoolArray:
    """(variables, rows): whether a value is at least partly observed, or has such a descendant.

    The conditional of any other value sums to one, so it is dropped for that row.
    """
    network, needed = Network.of(graph), data.observed()
    if len(network.undirected):
        needed[network.undirected] = True
    if needed[network.leaves].all():
        needed.fill(True)
    else:
        mark_ancestors(needed, network.arcs, data.steps)
    return needed


def always_observed(data: Data) -> BoolArray:
    """By variable, whether it is discrete and has hard evidence alone in every row."""
    if data.rows > 1024:
        # The first row rules out most hidden variables, and saves reading the rest of them.
        given = data.codes[:, 0] >= 0
        given[given] = data.codes[given].min(axis=1) >= 0
    else:
        given = data.codes.min(axis=1) >= 0 if data.rows else np.zeros(len(data.codes), bool)
    if data.likelihoods:
        given[list(data.likelihoods)] = False
    return np.asarray(given)


def presence(data: Data) -> bytes | None:
    """Which variables are observed, if each has a whole value in every row or else in none."""
    if data.likelihoods or not data.rows:
        return None
    seen, values = data.codes >= 0, data.values
    whole = seen[:, 0].copy()
    if (count := np.count_nonzero(seen)) and (
        count != np.count_nonzero(whole) * data.rows or not seen[whole].all()
    ):
        return None
    for first, value in getattr(values, "blocks", values).items():
        if math.isnan(np.vdot(value, value)):
            return None
        whole[first : first + (len(value) if value.ndim == 3 else 1)] = True
    return whole.tobytes()


def needs_all(network: Network, observed: bytes) -> bool:
    """Whether every value is relevant in data of this `presence`."""
    needed = np.frombuffer(observed, dtype=bool).copy()
    needed[network.undirected] = True
    return bool(needed[network.leaves].all())
