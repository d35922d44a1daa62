"""A first guess at every hidden value, from the observed variables that it explains.

A hidden discrete variable clusters them, and a hidden real one takes their principal components.
What one explains is taken out before the next, so that several causes of one effect start apart.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray, draw_states
from pgm.data.encoded import Data
from pgm.graph.closed_form import by_row
from pgm.graph.graph import Graph
from pgm.graph.variables import Count
from pgm.learn.starts.clustering import cluster_labels, principal_components

#: The share of a hidden real's guessed variance that is noise, so that no fit starts out perfect.
_NOISE_SHARE = 0.2
#: Past this many feature cells in all, further hidden variables are drawn at random.
_MAX_CELLS = 1 << 25
#: The search for a hidden variable's witnesses goes this many variables beyond its children.
_REACH = 64
_SMOOTHING_STEPS = 7
_SEGMENTS_PER_STATE = 4


class _Link(NamedTuple):
    """A factor in which a hidden variable is a parent, at this position of the scope."""

    factor: int
    position: int
    child: int


class Seeding:
    """One completion of a sample.

    Args:
        variant: Restarts differ in method as well as by chance; 0 is the most careful.

    Attributes:
        data: The sample with no gaps.
        guessed: (variables, rows) gaps in partly observed variables, filled from other rows.
        anchored: Whether given parameters tell the states of some hidden variable apart. Clusters
            would not match those states, so it is drawn at random, for an E-step to sort out.
    """

    def __init__(self, graph: Graph, sample: Data, rng: np.random.Generator, variant: int) -> None:
        self._graph, self._rng, self._variant = graph, rng, variant
        self._codes, self._values = sample.codes.copy(), dict(sample.values)
        self.data = replace(sample, codes=self._codes, values=self._values, likelihoods={})
        self.guessed = np.zeros(sample.codes.shape, dtype=bool)
        self.anchored = False
        for variable, likelihoods in sample.likelihoods.items():
            drawn = draw_states(likelihoods, rng)
            self._codes[variable] = np.where(
                self._codes[variable] < 0, drawn, self._codes[variable]
            )
        self.hidden = [v for v in graph.order.tolist() if not self._fill_gaps(v)]
        self.is_hidden = set(self.hidden)
        self._features: dict[int, FloatArray] = {}
        self._sizes: dict[int, FloatArray] = {}
        self._cells = 0
        self._children: dict[int, list[_Link]] = defaultdict(list)
        self._parents: dict[int, list[int]] = defaultdict(list)
        self._nearest: dict[int, int] = {}
        self._anchors: dict[tuple[int, int], bool] = {}
        self._given: dict[int, tuple[FloatArray, FloatArray, list[int]]] = {}
        self._find_links()
        for variable in sorted(self.hidden, key=lambda v: not graph.variables.sizes[v]):
            self._guess(variable)

    def _fill_gaps(self, variable: int) -> bool:
        """Fill a variable's gaps with its values in random rows. False if it has none."""
        if self._graph.variables.sizes[variable]:
            cells = self._codes[variable][:, None]
            gaps: BoolArray = cells < 0
        elif variable in self._values:
            cells = self._values[variable] = self._values[variable].copy()
            gaps = np.isnan(cells)
        else:
            return False
        if gaps.all():
            return False
        self.guessed[variable] = gaps.all(axis=1)
        for entry in np.flatnonzero(gaps.any(axis=0)):
            missing = gaps[:, entry]
            known = cells[~missing, entry] if not missing.all() else cells[~gaps]
            cells[missing, entry] = self._rng.choice(known, missing.sum())
        return True

    def _find_links(self) -> None:
        """Each variable's observed real parents, and each hidden one's children and a witness."""
        graph, sizes = self._graph, self._graph.variables.sizes
        for number, factor in enumerate(graph.factors):
            if not factor.directed:
                continue
            for *parents, child in graph.scopes[number].tolist():
                for position, parent in enumerate(parents):
                    if parent in self.is_hidden and parent != child:
                        self._children[parent].append(_Link(number, position, child))
                    elif parent not in self.is_hidden and not sizes[parent]:
                        self._parents[child].append(parent)
        for variable in reversed(self.hidden):
            below = (self._nearest.get(link.child, link.child) for link in self._children[variable])
            self._nearest[variable] = next((v for v in below if v not in self.is_hidden), variable)

    def _witnesses(self, variable: int) -> list[int]:
        """The nearest observed descendants. Where the search ends, one stands for each branch."""
        queue, reached = [variable], {variable}
        limit = len(self._children[variable]) + _REACH
        for current in queue:
            links = islice(self._children[current], limit)
            children = {link.child for link in links} - reached
            queue += sorted(children)
            reached |= children
            if len(queue) > limit:
                queue = list(dict.fromkeys(self._nearest.get(found, found) for found in queue))
                break
        return [found for found in queue if found not in self.is_hidden]

    def _feature(self, variable: int) -> FloatArray:
        """What is still unexplained of an observed variable, as centred columns of unit size."""
        if variable not in self._features:
            if size := int(self._graph.variables.sizes[variable]):
                columns = (self._codes[variable][:, None] == np.arange(size)).astype(np.float64)
            else:
                columns = self._values[variable] - self._values[variable][0]
            columns = columns - columns.mean(axis=0)
            if not size:
                spread = columns.std(axis=0)
                spread = spread if self._variant % 2 else np.sqrt(np.mean(spread**2))
                columns /= np.where(spread > 0, spread, 1.0)
            sizes = np.ones(size) if size else columns.std(axis=0)
            self._features[variable], self._sizes[variable] = columns, np.where(sizes > 0, sizes, 1)
        return self._features[variable]

    def _guess(self, variable: int) -> None:
        graph = self._graph
        states = int(graph.variables.sizes[variable])
        witnesses = self._witnesses(variable) if self._cells < _MAX_CELLS else []
        if states and self._is_anchored(variable):
            self.anchored, witnesses = True, []
        if states:
            # Switching regressions differ in where their regressors lie, too.
            near = (p for v in [variable, *witnesses] for p in self._parents[v][:_REACH])
            sources = list(dict.fromkeys([*witnesses, *near])) if witnesses else []
        else:
            sources = witnesses
        features = np.hstack([np.empty((self.data.rows, 0)), *map(self._feature, sources)])
        self._cells += features.size
        if states:
            symbolic = all(graph.variables.sizes[source] for source in sources)
            self._codes[variable] = self._labels(variable, features, symbolic)
            explaining = (self._codes[variable][:, None] == np.arange(states)).astype(np.float64)
        else:
            # Else the components would be the columns that happen to have the smallest units.
            features /= np.concatenate([np.empty(0), *(self._sizes[s] for s in sources)])
            self._values[variable] = self._scores(variable, features)
            explaining = self._values[variable] - self._values[variable].mean(axis=0)
        if len(self.hidden) > 1 and witnesses:
            direct = {link.child for link in self._children[variable]}
            regress = np.linalg.pinv(explaining)
            for child in direct.intersection(witnesses):
                self._features[child] -= explaining @ (regress @ self._features[child])

    def _is_anchored(self, variable: int) -> bool:
        roles = {(link.factor, link.position) for link in self._children[variable]}
        for role in roles - self._anchors.keys():
            self._anchors[role] = self._tells_states_apart(*role)
        return any(self._anchors[role] for role in roles)

    def _tells_states_apart(self, number: int, position: int) -> bool:
        switch = self._graph.factors[number].scope[position]
        for key, _ in self._graph.bindings[number].values():
            block = self._graph.blocks[key]
            for axis, selector in enumerate(block.selectors if block.is_set else ()):
                if selector == switch and np.diff(np.asarray(block.value), axis=axis).any():
                    return True
        return False

    def _labels(self, variable: int, features: FloatArray, symbolic: bool) -> IntArray:
        data, rng, states = self.data, self._rng, int(self._graph.variables.sizes[variable])
        if self._graph.variables[variable].constant:
            labels = cluster_labels(self._by_sequence(features), states, rng, self._variant)
            return np.repeat(labels, np.diff(data.bounds))
        if data.lengths is None:
            return cluster_labels(features, states, rng, self._variant)
        if self._variant % 4 == 3:
            # Regimes that differ in their dynamics, not their level, show in stretches of time.
            segments = rng.permutation(_SEGMENTS_PER_STATE * states) % states
            return segments[np.arange(data.rows) * len(segments) // data.rows]
        if symbolic:
            features = np.hstack([features, 2 * _moving_average(features, _SMOOTHING_STEPS)])
        labels = cluster_labels(features, states, rng, self._variant)
        # States in order of time suit a left-to-right chain, and harm no other.
        times = np.bincount(labels, data.steps, states) / np.bincount(labels, None, states).clip(1)
        return np.argsort(np.argsort(times))[labels]

    def _scores(self, variable: int, features: FloatArray) -> FloatArray:
        data, spec = self.data, self._graph.variables[variable]
        if isinstance(spec, Count):
            return self._rng.poisson(1.0, (data.rows, spec.dim)).astype(np.float64)
        signal = self._through_given_weights(variable)
        if signal is None:
            if data.lengths is not None and 0 < features.shape[1] < spec.dim:
                # A state wider than what is seen of it shows in the following steps.
                features = np.hstack([np.roll(features, -lead, axis=0) for lead in range(spec.dim)])
            signal, spread = principal_components(features, spec.dim, self._rng), np.ones(spec.dim)
            signal *= np.sqrt(1 - _NOISE_SHARE)
        else:
            wanders = data.lengths is not None and data.rows > 2
            spread = (np.diff(signal, axis=0) if wanders else signal).std(axis=0)
            spread = np.where(spread > 0, spread, spread.max() or 1.0)
        guess = signal + np.sqrt(_NOISE_SHARE) * spread * self._rng.standard_normal(signal.shape)
        if spec.constant:
            return np.repeat(self._by_sequence(guess), np.diff(data.bounds), axis=0)
        return np.asarray(guess)

    def _through_given_weights(self, variable: int) -> FloatArray | None:
        """The values that best explain its children, where given weights fix its units."""
        graph, loadings, targets = self._graph, [], []
        for number, position, child in self._children[variable]:
            factor = graph.factors[number]
            if factor.scope[position].lag or child in self.is_hidden:
                continue
            if not factor.family.has("linear_gaussian"):
                continue
            mean, weights, bounds = self._given_line(number)
            at = position - len(factor.switches)
            own = weights[:, bounds[at] : bounds[at + 1]]
            known = np.isfinite(own).all(axis=1) & own.any(axis=1)
            seen = self._values[child]
            loadings.append(own[known])
            targets.append((seen - np.where(np.isnan(mean), seen.mean(axis=0), mean))[:, known])
        if not sum(map(len, loadings)):
            return None
        return np.asarray(np.hstack(targets) @ np.linalg.pinv(np.vstack(loadings)).T)

    def _given_line(self, number: int) -> tuple[FloatArray, FloatArray, list[int]]:
        """A factor's first mean and weights, NaN if not given, and each input's columns there."""
        if number not in self._given:
            graph, factor = self._graph, self._graph.factors[number]
            blocks = {name: graph.blocks[key] for name, (key, _) in graph.bindings[number].items()}
            given = {
                n: by_row(b, np.nan if b.value is None else b.value)[:1] for n, b in blocks.items()
            }
            mean, weights, _ = factor.family.linear_gaussian(given)
            widths = (spec.width for spec in factor.signature.inputs)
            self._given[number] = mean[0], weights[0], list(accumulate(widths, initial=0))
        return self._given[number]

    def _by_sequence(self, values: FloatArray) -> FloatArray:
        bounds = self.data.bounds
        return np.asarray(np.add.reduceat(values, bounds[:-1]) / np.diff(bounds)[:, None])


def _moving_average(values: FloatArray, steps: int) -> FloatArray:
    padded = np.pad(values, ((steps // 2 + 1, steps // 2), (0, 0)), mode="edge")
    sums = np.cumsum(padded, axis=0)
    return np.asarray((sums[steps:] - sums[:-steps]) / steps)
