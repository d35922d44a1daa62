"""Variance floors for the families that have no closed form, and name their `spread`."""

from collections.abc import Mapping

import numpy as np

from pgm.arrays import FloatArray
from pgm.graph.closed_form import Collapse, Group, Maximizer, by_row, collapsed_sets, row_count
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics
from pgm.learn.starts.neutral import set_weights


class Floored(Maximizer):
    """Knows how small a group's spreads may become, and which of them have collapsed."""

    def __init__(self, group: Group) -> None:
        self._group = group
        #: By key: the factors that use it with its name there, and its power and least entries.
        self._users: dict[str, list[tuple[int, str]]] = {}
        self._floors: dict[str, tuple[int, FloatArray]] = {}
        for number in group.factors:
            family = group.graph.factors[number].family
            name, power = getattr(family, "family", family).spread or ("", 1)
            if name not in group.graph.bindings[number]:
                continue
            children = group.graph.scopes[number][:, -1].tolist()
            floors = [group.floors[child] for child in children if child in group.floors]
            if floors and (key := group.key(number, name)) in group.keys:
                least = np.min(floors, axis=0) ** (1 / power)
                least = np.minimum(least, self._floors.get(key, (power, least))[1])
                is_tied = group.graph.blocks[key].index is not None
                self._floors[key] = power, least.min(keepdims=True) if is_tied else least
                self._users.setdefault(key, []).append((number, name))

    def least(self, model: Model) -> dict[str, FloatArray]:
        """By key. A start below the floor lowers it, since raising it could cost likelihood."""
        return {k: np.minimum(own, model.parameters[k]) for k, (_, own) in self._floors.items()}

    def _multiples(self, model: Model, key: str) -> FloatArray:
        """(rows, entries) its variances over their floors; infinite if fixed."""
        (power, least), value = self._floors[key], model.parameters[key]
        value, judged = by_row(model.graph.blocks[key], value), self._group.free(key) & (least > 0)
        with np.errstate(over="ignore"):
            ratios = np.divide(value, least, out=np.full(value.shape, np.inf), where=judged)
            return np.asarray(ratios**power)

    def floor_share(self, model: Model) -> float:
        return min((self._multiples(model, key).min() for key in self._floors), default=np.inf)

    def collapses(self, model: Model, statistics: Mapping[int, Statistics]) -> list[Collapse]:
        found, factors = [], model.graph.factors
        for key, users in self._users.items():
            rows = np.zeros(row_count(model.graph.blocks[key]))
            for number, name in users:
                # Rows that stay with their data are not counted here, and so are taken for many.
                own = statistics.get(number)
                weights = np.inf if own is None else set_weights(factors[number], own)
                np.add.at(rows, self._group.rows(number, name), weights)
            span = 2 + max(factors[number].signature.width for number, _ in users)
            found += collapsed_sets(key, self._multiples(model, key), rows, span)
        return found
