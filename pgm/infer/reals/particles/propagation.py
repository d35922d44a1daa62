"""One step of a slice graph, applied to particles.

A value is drawn only where it has to be. A Gaussian child joins each particle's Gaussian until some
other family needs its value, and a discrete one splits each particle into one for every state.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pgm.arrays import FloatArray, draw_states, safe_log
from pgm.errors import UnsupportedError
from pgm.graph.model import Model
from pgm.infer.reals.cells import Cells, drawn
from pgm.infer.reals.particles.cloud import Cloud, Key
from pgm.infer.reals.particles.factor_copies import FactorCopy, times

#: Discrete variables split the particles up to this many times over, and are drawn beyond that.
_MAX_SPLIT = 32
#: The deviation that stands for a flat density, in units of the data's largest number.
_FLAT = 1e6


class Propagator:
    """Takes clouds of about `count` particles through the steps of a model.

    Args:
        marginalize: False draws every hidden variable, which is the bootstrap filter.
    """

    def __init__(self, model: Model, cells: Cells, count: int, marginalize: bool = True) -> None:
        self.graph = graph = model.graph
        self.count, self._marginalize = count, marginalize
        self.is_leaf, self._sizes = cells.is_leaf.tolist(), cells.sizes.tolist()
        self._skips_gaps, self._held = cells.skips_gaps.tolist(), cells.network.is_constant.tolist()
        self._widths, self.reach = cells.widths.tolist(), cells.network.reach.tolist()
        constants = np.flatnonzero(cells.network.is_constant & (cells.sizes == 0))
        self.real_constants = [(variable, 0) for variable in constants.tolist()]
        self._flat = _FLAT * max(float(np.nanmax(np.abs(cells.table), initial=0)), 1.0)
        nodes = [FactorCopy(model, instance) for instance in graph.instances()]
        by_child: dict[int, list[FactorCopy]] = defaultdict(list)
        for node in nodes:
            by_child[node.keys[-1][0] if node.factor.directed else -1].append(node)
        self._phases = [
            {v: [n for n in by_child[v] if step in n.span] for v in [*graph.order.tolist(), -1]}
            for step in range(cells.network.phases)
        ]
        #: The variables whose values some factor needs, and those that it needs a step later.
        needs = [
            key
            for n in nodes
            if not n.is_linear
            for key in n.keys[: len(n.keys) - n.factor.directed]
        ]
        self._needed, self._later = (
            {v for v, _ in needs},
            {v for v, lag in needs if lag or self._held[v]},
        )
        # A draw waits only if a Gaussian child in the same step may inform it.
        self._waits = {v for n in nodes if n.is_linear for v, lag in n.keys[:-1] if not lag}

    def advance(
        self,
        cloud: Cloud,
        step: int,
        seen: Mapping[int, FloatArray],
        soft: Mapping[int, FloatArray],
        rng: np.random.Generator,
    ) -> None:
        """Add a step to a cloud, given the (1 or particles, width) values that are `seen`."""
        phase = self._phases[min(step, len(self._phases) - 1)]
        for variable, nodes in phase.items():
            value = seen.get(variable)
            if variable < 0:
                for node in nodes:
                    self.require(cloud, node.keys, rng)
                    cloud.logs = cloud.logs + node.logs(cloud, None)
            elif step and self._held[variable]:
                if value is not None:
                    cloud.observe((variable, 0), value)
            elif value is not None or variable in soft or not self.is_leaf[variable]:
                self.add(cloud, variable, step, value, rng)
        for variable, weights in soft.items():
            cloud.logs = (
                cloud.logs + safe_log(weights)[cloud.values[variable, 0][:, 0].astype(np.int64)]
            )
        if cloud.latent:
            self.require(cloud, [(variable, 0) for variable in self._later], rng)

    def add(
        self,
        cloud: Cloud,
        variable: int,
        step: int,
        value: FloatArray | None,
        rng: np.random.Generator,
    ) -> None:
        """One variable of a step, whose parents the cloud has."""
        nodes, key = self._phases[min(step, len(self._phases) - 1)][variable], (variable, 0)
        for node in nodes if cloud.latent else ():
            self.require(cloud, () if node.is_linear else node.keys[:-1], rng)
        is_whole = value is not None and not any(map(math.isnan, value[0].tolist()))
        if len(nodes) == 1 and (nodes[0].is_linear or (nodes[0].is_gaussian and not is_whole)):
            self._add_gaussian(cloud, nodes[0], value, rng)
        elif value is not None and (is_whole or self._skips_gaps[variable]):
            for node in nodes:
                cloud.logs = cloud.logs + node.logs(cloud, value)
            cloud.values[key] = value
        elif self._sizes[variable]:
            self._add_discrete(cloud, key, nodes, rng)
        elif not nodes:
            if variable in self._needed or not self._marginalize:
                raise self._refusal(variable, "has no distribution to draw from. Give it a start")
            width = self._widths[variable]
            cloud.extend(
                key,
                np.zeros((width, 1)),
                np.zeros((1, 1, 1)),
                self._flat * np.eye(width)[..., None],
            )
            if value is not None:
                cloud.observe(key, value)
            cloud.logs = cloud.logs + width * math.log(self._flat * math.sqrt(2 * math.pi))
        else:
            if value is not None and not all(node.factor.family.skips_gaps for node in nodes):
                raise self._refusal(
                    variable, "its family needs all of its entries or none. Fill it"
                )
            for node in nodes if value is not None else ():
                cloud.logs = cloud.logs + node.logs(cloud, value)
            self.spread(cloud, rng)
            values = np.full((len(cloud), self._widths[variable]), np.nan)
            for node in nodes:
                for where, own in drawn(node.factor, node.sets, node.split(cloud), rng):
                    values[where] = own
            cloud.values[key] = (
                values if value is None else np.where(np.isnan(value), values, value)
            )
            cloud.logs = np.where(np.isfinite(values).all(axis=1), cloud.logs, -np.inf)

    def _refusal(self, variable: int, reason: str) -> UnsupportedError:
        name = self.graph.variables[variable].name
        return UnsupportedError(f"{name!r} is hidden, and {reason}, or use pgm.engine.")

    def _add_gaussian(
        self, cloud: Cloud, node: FactorCopy, value: FloatArray | None, rng: np.random.Generator
    ) -> None:
        key = node.keys[-1]
        is_drawn = not self._marginalize or (key[0] in self._needed and key[0] not in self._waits)
        if is_drawn and value is None and not cloud.latent:
            self.spread(cloud, rng)
            if node.scalars:
                offset, weight, deviation = node.scalars
                cloud.values[key] = own = rng.normal(offset, abs(deviation), (len(cloud.logs), 1))
                own += weight * cloud.values[node.keys[0]]
                return
            mean, _, noise = node.gaussian(cloud)
            cloud.values[key] = (
                mean + times(noise, rng.standard_normal((len(mean), len(cloud))))
            ).T
            return
        cloud.extend(key, *node.gaussian(cloud))
        if value is not None:
            cloud.observe(key, value)
        if not self._marginalize:
            self.require(cloud, [key], rng)

    def _add_discrete(
        self, cloud: Cloud, key: Key, nodes: list[FactorCopy], rng: np.random.Generator
    ) -> None:
        size = self._sizes[key[0]]
        splits = self._marginalize and len(cloud) * size <= _MAX_SPLIT * self.count
        if not splits:
            self.spread(cloud, rng)
        logs = np.zeros((size, len(cloud)))
        for node in nodes:
            logs += node.state_logs(cloud)
        states: Any
        if splits:
            states, chosen = (
                np.nonzero(logs + cloud.logs > -np.inf)
                if cloud.logs.max() > -np.inf
                else ([0], [0])
            )
            cloud.select(np.asarray(chosen), (logs + cloud.logs)[states, chosen])
        else:
            states = draw_states(np.exp(logs.T), rng)
            cloud.logs = cloud.logs + math.log(size) * (not nodes)
        cloud.values[key] = np.asarray(states, dtype=np.float64)[:, None]

    def spread(self, cloud: Cloud, rng: np.random.Generator) -> None:
        """Before a draw, fill up a cloud that has been exact with few particles."""
        cloud.is_drawn = True
        if len(cloud.logs) < self.count:
            # Each keeps its own weight, so that none is lost.
            copies = -(-self.count // len(cloud))
            chosen = np.arange(len(cloud)).repeat(copies)
            cloud.select(chosen, cloud.logs[chosen] - math.log(copies))

    def require(self, cloud: Cloud, keys: Sequence[Key], rng: np.random.Generator) -> None:
        for key in keys:
            if key in cloud.latent:
                self.spread(cloud, rng)
                cloud.draw(key, rng)

    def has_states_alone(self, cloud: Cloud) -> bool:
        """Whether the particles' values differ only in discrete variables."""
        for (variable, _), own in cloud.values.items():
            if len(own) > 1 and not self._sizes[variable]:
                return False
        return True

    def shift(self, cloud: Cloud, forgets: bool = True) -> None:
        """Make the present the past, and drop what no later step names."""
        held, reach = self._held, self.reach
        if cloud.latent:
            if forgets:
                cloud.forget(
                    [(v, lag) for v, lag in cloud.latent if lag >= reach[v] and not held[v]]
                )
            cloud.compress()
            cloud.latent = {(v, lag + (not held[v])): own for (v, lag), own in cloud.latent.items()}
        cloud.values = {
            (v, lag + (not held[v])): own
            for (v, lag), own in cloud.values.items()
            if lag < reach[v] or held[v] or not forgets
        }
