"""A first guess at every hidden value, from the observed variables that it explains.

A hidden discrete variable clusters them, and a hidden real one takes their principal components.
What one explains is taken out before the next, so that several causes of one effect start apart.
"""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray, draw_states, is_sparse
from pgm.data.encoded import Data
from pgm.graph.graph import Graph
from pgm.graph.variables import Count
from pgm.learn.starts.clustering import cluster_labels, moving_average, principal_components
from pgm.learn.starts.features import Features
from pgm.learn.starts.given_weights import GivenWeights
from pgm.learn.starts.plates import group_features, group_means, member_features, pooled_plates
from pgm.learn.starts.subspace import predictive_states

#: The share of a hidden real's guessed variance that is noise, so that no fit starts out perfect.
_NOISE_SHARE = 0.2
#: The same for a predictive state, whose dynamics more would blur.
_FAINT_SHARE = 0.02
#: Past this many feature cells in all, further hidden variables are drawn at random.
_MAX_CELLS = 1 << 25
#: The search for a hidden variable's witnesses goes this many variables beyond its children.
_REACH = 64
_SMOOTHING_STEPS = 7


class _Link(NamedTuple):
    """A factor in which a hidden variable is a parent, at this position of the scope."""

    factor: int
    position: int
    child: int


class Seeding:
    """One completion of a sample.

    Args:
        variant: Restarts differ in method as well as by chance; 0 is the most careful.
        anchors: Whether it may be `anchored`.

    Attributes:
        data: The sample with no gaps.
        guessed: (variables, rows) gaps in partly observed variables, filled from other rows.
        clustered: The hidden discrete variables that took clusters, by their name or their plate's.
        by_group: The guess for each group, of hidden variables that have `per`.
        anchored: Whether given parameters tell the states of some hidden variable apart. Clusters
            would not match those states, so it is drawn at random, for an E-step to sort out.
    """

    def __init__(
        self, graph: Graph, sample: Data, rng: np.random.Generator, variant: int, anchors: bool
    ) -> None:
        self._graph, self._rng, self._variant, self._may_anchor = graph, rng, variant, anchors
        self.clustered: dict[str, list[int]] = {}
        self.by_group: dict[int, Array] = {}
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
        self._plates = pooled_plates(graph)
        self._fill_members()
        self.is_hidden, self._done = set(self.hidden), set[int]()
        self._features: dict[int, FloatArray] = {}
        self._raw: dict[int, FloatArray] = {}
        self._causes: dict[int, list[int]] = defaultdict(list)
        self._cells = 0
        self._children: dict[int, list[_Link]] = defaultdict(list)
        self._parents: dict[int, list[int]] = defaultdict(list)
        self._nearest: dict[int, int] = {}
        self._anchors: dict[tuple[int, int], bool] = {}
        self._given = GivenWeights(graph, self._values)
        self._cells_of = Features(graph, self.data, variant).of
        self._rank = {variable: rank for rank, variable in enumerate(self.hidden)}
        self._find_links()
        for variable in sorted(self.hidden, key=self._turn):
            if variable not in self._done and not self._guess_plate(variable):
                self._guess(variable)

    def _turn(self, variable: int) -> tuple[int, int]:
        """Discrete variables go first, and last the real ones whose children are all hidden."""
        if self._graph.variables.sizes[variable]:
            return 0, 0
        links = self._children[variable]
        if any(link.child not in self.is_hidden for link in links):
            return 1, 0
        return 2, -self._rank[variable]

    def _fill_members(self) -> None:
        """A missing member of a plate that has data is a gap, and takes another member's values."""
        hidden = np.zeros(len(self._plates), dtype=bool)
        hidden[self.hidden] = True
        for first in set(self._plates[hidden].tolist()) - {-1}:
            known, gaps = (np.flatnonzero((self._plates == first) & (hidden == h)) for h in (0, 1))
            for member in gaps.tolist() if len(known) else ():
                other = int(self._rng.choice(known))
                self._codes[member], self.guessed[member] = self._codes[other], True
                if other in self._values:
                    self._values[member] = self._values[other]
                hidden[member] = False
        self.hidden = [variable for variable in self.hidden if hidden[variable]]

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
                        self._parents[child] += [parent] * (not is_sparse(self._values[parent]))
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
            self._features[variable] = self._raw[variable] = self._cells_of(np.array([variable]))[0]
        return self._features[variable]

    def _guess_plate(self, variable: int) -> bool:
        """Guess all the members of its plate at once, if they share parameters and have data."""
        graph, rng, first = self._graph, self._rng, self._plates[variable]
        if first < 0 or isinstance(spec := graph.variables[variable], Count):
            return False
        members, states = np.flatnonzero(self._plates == first), graph.variables.sizes[variable]
        self._plates[members] = -1
        hidden, nearest = np.zeros(len(self._plates), dtype=bool), np.arange(len(self._plates))
        hidden[self.hidden], nearest[list(self._nearest)] = True, list(self._nearest.values())
        rank = max(states - 1 + self._variant % 2, 1) if states else spec.width
        found = member_features(graph, members, hidden, nearest, self._cells_of, rank, rng)
        if found is None or spec.constant:
            return False
        self._done.update(members.tolist())
        rows, _, width = found.features.shape
        stacked = found.features.reshape(-1, width)
        if not states:
            scores = principal_components(stacked, spec.width, rng) * np.sqrt(1 - _NOISE_SHARE)
            scores += np.sqrt(_NOISE_SHARE) * rng.standard_normal(scores.shape)
            by_member = scores.reshape(rows, len(members), -1).transpose(1, 0, 2)
            self._values.update(zip(members.tolist(), by_member, strict=True))
            return True
        parts, variant = found.features if found.relational else [stacked], self._variant
        # The components of a network have no tails or slices to tell its blocks by.
        variant *= not found.relational or variant % 4 == 3
        labels = [cluster_labels(part, states, rng, variant) for part in parts]
        self._codes[members] = np.reshape(labels, (rows, -1)).T
        self.clustered[graph.variables.prototypes[_group(graph, variable)].name] = members.tolist()
        return True

    def _guess(self, variable: int) -> None:
        graph = self._graph
        states = int(graph.variables.sizes[variable])
        witnesses = self._witnesses(variable) if self._cells < _MAX_CELLS else []
        if states and self._may_anchor and self._is_anchored(variable):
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
            if graph.variables[variable].per is not None:
                self._codes[variable] = self._group_labels(variable, features)
            elif (outer := self._outer(variable, sources)) is None:
                self._codes[variable] = self._labels(variable, features, symbolic)
            else:
                self._codes[variable] = self._nested(outer, sources, states)
            if witnesses:
                self.clustered[graph.variables[variable].name] = [variable]
            for link in self._children[variable]:
                self._causes[link.child].append(variable)
            explaining = (self._codes[variable][:, None] == np.arange(states)).astype(np.float64)
        else:
            # Else the components would be the columns that happen to have the smallest units.
            sizes = [
                np.ones(graph.variables.sizes[s])
                if graph.variables.sizes[s]
                else self._raw[s].std(axis=0)
                for s in sources
            ]
            features /= np.concatenate([np.empty(0), *(np.where(s > 0, s, 1) for s in sizes)])
            self._values[variable] = self._scores(variable, features)
            explaining = self._values[variable] - self._values[variable].mean(axis=0)
        if len(self.hidden) > 1 and witnesses:
            direct = {link.child for link in self._children[variable]}
            regress = np.linalg.pinv(explaining)
            for child in direct.intersection(witnesses):
                own = self._features[child]
                self._features[child] = own - explaining @ (regress @ own)

    def _outer(self, variable: int, sources: list[int]) -> int | None:
        """A variable, already guessed, within each of whose states this one has its own meaning."""
        graph = self._graph
        if not sources or graph.variables[variable].constant or self._variant % 5 == 4:
            return None
        for number, position, child in self._children[variable]:
            switches = graph.scopes[number][0, : len(graph.factors[number].switches)].tolist()
            for other in self._causes[child] if position < len(switches) else ():
                is_parent = any(link.child == variable for link in self._children[other])
                if other in switches and (is_parent or self._variant % 2):
                    return other
        return None

    def _nested(self, outer: int, sources: list[int], states: int) -> IntArray:
        features = np.hstack([self._raw[source] for source in sources])
        labels = np.zeros(len(features), dtype=np.int64)
        for state in np.unique(self._codes[outer]):
            own = features[rows := self._codes[outer] == state]
            variant = self._variant * (self._variant % 3 == 0)
            labels[rows] = cluster_labels(own - own.mean(axis=0), states, self._rng, variant)
        return labels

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
        if symbolic:
            features = np.hstack([features, 2 * moving_average(features, _SMOOTHING_STEPS)])
        labels = cluster_labels(features, states, rng, self._variant, timed=True)
        # States in order of time suit a left-to-right chain, and harm no other.
        times = np.bincount(labels, data.steps, states) / np.bincount(labels, None, states).clip(1)
        return np.argsort(np.argsort(times))[labels]

    def _group_labels(self, variable: int, features: FloatArray) -> IntArray:
        spec, groups, rng = self._graph.variables[variable], self.data.groups, self._rng
        assert groups is not None
        rank = max(spec.size - 1 + self._variant % 2, 1)
        found = group_features(groups, spec.per, features, rank, rng)
        variant = self._variant * (not found.relational or self._variant % 4 == 3)
        self.by_group[variable] = labels = cluster_labels(found.features, spec.size, rng, variant)
        return labels[groups.own(spec.per)]

    def _scores(self, variable: int, features: FloatArray) -> FloatArray:
        data, spec = self.data, self._graph.variables[variable]
        if isinstance(spec, Count):
            return self._rng.poisson(1.0, (data.rows, spec.dim)).astype(np.float64)
        signal, share = self._given.inverted(self._children[variable]), _NOISE_SHARE
        if signal is None:
            if features.any() and self._has_free_dynamics(variable):
                features = predictive_states(
                    features, data.steps, spec.dim, self._variant, self._rng
                )
                share = _FAINT_SHARE
            elif data.lengths is not None and 0 < features.shape[1] < spec.dim:
                # A state wider than what is seen of it shows in the following steps.
                features = np.hstack([np.roll(features, -lead, axis=0) for lead in range(spec.dim)])
            signal, spread = principal_components(features, spec.dim, self._rng), np.ones(spec.dim)
            spread *= self._read_units(variable)
            signal *= np.sqrt(1 - share) * spread
        else:
            wanders = data.lengths is not None and data.rows > 2
            spread = (np.diff(signal, axis=0) if wanders else signal).std(axis=0)
            spread = np.where(spread > 0, spread, spread.max() or 1.0)
        guess = signal + np.sqrt(share) * spread * self._rng.standard_normal(signal.shape)
        if spec.constant:
            return np.repeat(self._by_sequence(guess), np.diff(data.bounds), axis=0)
        if data.groups and spec.per is not None:
            self.by_group[variable] = group_means(data.groups, spec.per, guess)
            guess = self.by_group[variable][data.groups.own(spec.per)]
        return np.asarray(guess)

    def _has_free_dynamics(self, variable: int) -> bool:
        """Whether it depends on its own past, through weights that have no value yet."""
        graph = self._graph
        return any(
            not graph.blocks[key].is_set
            and graph.blocks[key].constraint == "real"
            and len(graph.blocks[key].set_shape) == 2
            for scopes, bound in zip(graph.scopes, graph.bindings, strict=True)
            if ((scopes[:, -1:] == variable) & (scopes[:, :-1] == variable)).any()
            for key, _ in bound.values()
        )

    def _read_units(self, variable: int) -> FloatArray | float:
        """The size at which weights that are read from the data let it explain half its child."""
        graph = self._graph
        for number, position, child in self._children[variable]:
            factor, first = graph.factors[number], len(graph.factors[number].switches)
            if number in graph.reading and position >= first:
                inputs = [self._values.get(n) for n in graph.scopes[number][0, first:-1].tolist()]
                if (own := graph.reading[number].loadings(position - first, inputs)) is not None:
                    is_linear = factor.family.has("linear_gaussian_rows") and child in self._values
                    size = self._values[child].std(axis=0).mean() if is_linear else 1.0
                    sizes = np.sqrt(2 * own.shape[1] * np.square(own).mean(axis=0))
                    return np.asarray((size or 1.0) / np.where(sizes > 0, sizes, 1.0))
        return 1.0

    def _by_sequence(self, values: FloatArray) -> FloatArray:
        bounds = self.data.bounds
        return np.asarray(np.add.reduceat(values, bounds[:-1]) / np.diff(bounds)[:, None])


def _group(graph: Graph, variable: int) -> int:
    return bisect_right(graph.variables.starts, variable) - 1
