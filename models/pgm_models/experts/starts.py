"""Where EM starts a tree of experts. Its likelihood has many maxima, so the start matters."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pgm
from pgm_models.common.estimator import Floats, Frame, whole_number
from pgm_models.experts.graphs import Tree, expert_count, tree_paths

#: Each restart tries this many random partitions of the inputs, beside the engine's own clusters,
_PARTITIONS = 4
#: for this many updates, if `max_iter` allows them,
_TRIAL_UPDATES = 5
#: on a sample of at least this many rows, and this many for each parameter.
_TRIAL_ROWS, _ROWS_PER_PARAMETER = 2000, 20


def partitioned_start(
    graph: pgm.Graph,
    tree: Tree,
    frame: Frame,
    weights: Floats,
    leaves: NDArray[np.intp],
    rng: np.random.Generator,
) -> pgm.Model:
    """The graph's unset parameters, started as if each row were known to belong to its leaf."""
    nodes = tree_paths(tree)
    paths = [path for path, gate in nodes if gate is None]
    turns = {
        gate.name: np.array([path.get(gate, 0) for path in paths])[leaves]
        for gate in {gate for _, gate in nodes if gate is not None}
    }
    return pgm.learn.initialize(graph, {**frame, **turns}, weights=weights, rng=rng)


def _random_leaves(tree: Tree, x: Floats, rng: np.random.Generator) -> NDArray[np.intp]:
    """Each gate cuts its rows into slabs of random sizes, across a random direction."""
    leaves, first = np.zeros(len(x), dtype=np.intp), 0
    if not tree:
        return leaves
    sizes = np.array([expert_count(branch) for branch in tree])
    order = np.argsort(x @ rng.standard_normal(x.shape[1]), kind="stable")
    cuts = np.round(len(x) * rng.dirichlet(2.0 * sizes).cumsum()[:-1]).astype(np.intp)
    for branch, size, rows in zip(tree, sizes, np.split(order, cuts), strict=True):
        leaves[rows] = first + _random_leaves(branch, x[rows], rng)
        first += size
    return leaves


def _promising_start(
    graph: pgm.Graph,
    tree: Tree,
    frame: Frame,
    weights: Floats,
    spread: Floats,
    updates: int,
    rng: np.random.Generator,
) -> pgm.Model:
    partitions = (_random_leaves(tree, frame["x"] / spread, rng) for _ in range(_PARTITIONS))
    starts: list[pgm.Graph | pgm.Model] = [graph]
    starts += [partitioned_start(graph, tree, frame, weights, part, rng) for part in partitions]
    trials = [
        pgm.em(start, frame, weights=weights, max_iter=updates, tol=0, n_init=2, rng=rng)
        for start in starts
    ]
    return trials[_best(trials)].model


def best_start(
    graph: pgm.Graph,
    tree: Tree,
    frame: Frame,
    weights: Floats,
    spread: Floats,
    restarts: int,
    rng: np.random.Generator,
    **options: Any,
) -> pgm.Model:
    """Of several promising starts, the one from which `pgm.em` with `options` ends highest.

    Many rows are judged by a sample of them, and then the start is where that fit ended.
    """
    rows = np.flatnonzero(weights)
    limit = max(_TRIAL_ROWS, _ROWS_PER_PARAMETER * pgm.learn.count_parameters(graph))
    if is_sample := len(rows) > limit:
        rows = rng.choice(rows, limit, replace=False)
    frame = {name: column[rows] for name, column in frame.items()}
    weights = weights[rows] * (weights.sum() / weights[rows].sum())
    updates = min(_TRIAL_UPDATES, whole_number("max_iter", options["max_iter"], 0))
    # Only the final fit's warnings concern the user.
    with warnings.catch_warnings(action="ignore", category=pgm.PgmWarning):
        starts = [
            _promising_start(graph, tree, frame, weights, spread, updates, rng)
            for _ in range(restarts)
        ]
        if restarts == 1:
            return starts[0]
        fits = [pgm.em(s, frame, weights=weights, **options) for s in starts]
    return fits[_best(fits)].model if is_sample else starts[_best(fits)]


def _best(fits: Iterable[pgm.Fit]) -> int:
    """A collapsed variance buys any likelihood, so the fewest of those come first."""
    scores = [(-len(fit.collapsed), fit.history[-1]) for fit in fits]
    return scores.index(max(scores))
