"""The E-step of variational Bayes: any engine, on a graph that holds expected logarithms.

The exponential of an expected log density sums to less than one. What is missing becomes a
*witness*: an extra child of the same parents, which is observed wherever the factor counts. So a
gap that nothing depends on is still summed out exactly, and adds nothing to the posterior.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, safe_log
from pgm.data.encoded import GAP, Data, Values
from pgm.graph.conjugate import Expected, LogTable
from pgm.graph.factors import Factor, Start
from pgm.graph.family import Family, Params, Signature
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.parameters import Parameter, Shape
from pgm.graph.statistics import Expectations
from pgm.graph.timing import FOREVER
from pgm.graph.variables import Discrete, Plate, Real, Selection, Variable
from pgm.learn.bayes.conjugates import Conjugates
from pgm.learn.em.partitions import EStep, Prepare
from pgm.lower.evidence import relevant
from pgm.lower.plates import on_plates


class _Spread(Family):
    """A Gaussian whose density at zero is exp(-|spread @ [1, x]|^2 / 2)."""

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        return {"spread": Shape((signature.dim, 1 + signature.width))}

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        mean = params["spread"][:, 0] + x @ params["spread"][:, 1:].T
        return np.asarray(-((np.sqrt(2 * np.pi) * y - mean) ** 2).sum(axis=1) / 2)

    def linear_gaussian(self, sets: Params) -> tuple[FloatArray, FloatArray, FloatArray]:
        own = sets["spread"] / np.sqrt(2 * np.pi)
        noise = np.eye(own.shape[1]) / (2 * np.pi)
        return own[..., 0], own[..., 1:], np.broadcast_to(noise, (len(own), *noise.shape))


def expected_e_step(conjugates: Conjugates, prepare: Prepare, graph: Graph, data: Data) -> EStep:
    """An E-step that takes states for models."""
    return on_plates(partial(_EStep, conjugates, prepare), graph, data)


def _key(number: int, name: str) -> str:
    return f"expected {name} of factor {number}"


def _witness(number: int, factor: Factor, size: int) -> list[Factor]:
    """Its factor, and any start. `size` is its number of states, or 0 if it is real."""
    name = f"witness of factor {number}"
    own: Variable = Discrete(name, size) if size else Real(name, 2 + factor.signature.width)
    child: Any = own
    if factor.is_plate:
        child = Selection(Plate(own, factor.copies), np.arange(factor.copies))
    family, block = (LogTable(), "logs") if size else (_Spread(), "spread")
    parameters = {block: Parameter(key=_key(number, "witness"))}
    parents = factor.switches, () if size else factor.inputs
    witness = Factor(family, (child,), *parents, parameters, shared=factor.shared)
    # It is never observed before its parents exist, so any distribution will do there.
    unused = {block: Parameter([0.0, -np.inf] if size else 0.0)}
    start = Factor(family, (child,), parameters=unused, shared=True)
    return [witness, start] if witness.lag else [witness]


def _extended(graph: Graph, expected: Mapping[int, Expected], sizes: Mapping[int, int]) -> Graph:
    """The repeated factors, the witnesses, then the initial factors."""
    factors = []
    for number, factor in enumerate(graph.factors):
        if (own := expected.get(number)) and own.family:
            keyed = {name: Parameter(key=_key(number, name)) for name in own.sets}
            factors.append(replace(factor, family=own.family, parameters=keyed))
        else:
            keyed = {
                name: Parameter(key=key, by=factor.parameters.get(name, Parameter()).by)
                for name, (key, _) in graph.bindings[number].items()
            }
            factors.append(replace(factor, parameters=keyed))
    added, split = [_witness(n, graph.factors[n], s) for n, s in sizes.items()], len(graph.repeated)
    flat = [
        start for start in graph.initial if isinstance(start, Start) and start.rule == "diffuse"
    ]
    extended = Graph(
        [*factors[:split], *(own[0] for own in added)],
        initial=[*factors[split:], *(start for own in added for start in own[1:]), *flat],
        variables=graph.variables.groups,
    )
    # Keep the choice that a grouped graph has made.
    linear = graph.gaussian_factors
    vars(extended)["gaussian_factors"] = extended.gaussian_factors - {
        *(n + len(sizes) * (n >= split) for n in range(len(factors)) if n not in linear),
        *(split + at for at, n in enumerate(sizes) if n not in linear and not graph.is_slice),
    }
    return extended


class _EStep:
    """It is planned at its first call, which shows the factors that need a witness."""

    def __init__(self, conjugates: Conjugates, prepare: Prepare, graph: Graph, data: Data) -> None:
        self._conjugates, self._prepare, self._graph, self._data = conjugates, prepare, graph, data
        self._model: Model | None = None

    def _plan(self, expected: Mapping[int, Expected]) -> None:
        graph, data = self._graph, self._data
        needed, sizes, counted = relevant(graph, data), {}, {}
        for number, own in expected.items():
            span = graph.spans[number]
            rows, during = needed[graph.scopes[number][:, -1]], data.during(span, slice(data.rows))
            counted[number], is_whole = rows & during, rows.all() or bool((rows | ~during).all())
            if own.spread is not None:
                sizes[number] = 0
            elif own.offset is not None:
                sizes[number] = 1 if is_whole and span == range(FOREVER) else 2
            elif isinstance(own.family, LogTable) and not is_whole:
                sizes[number] = 2
        self._sizes = sizes
        self._extended: Graph = graph.kept.get(
            (_EStep, *sizes.items()), lambda: _extended(graph, expected, sizes)
        )
        self._run = self._prepare(self._extended, self._witnessed(counted) if sizes else data)

    def _witnessed(self, counted: Mapping[int, BoolArray]) -> Data:
        data, extended = self._data, self._extended
        codes = np.full((len(extended.variables), data.rows), GAP, dtype=np.int32)
        codes[: len(data.codes)], blocks = data.codes, {}
        for at, (number, size) in enumerate(self._sizes.items(), len(self._graph.repeated)):
            members, rows = extended.scopes[at][:, -1], counted[number]
            if size:
                codes[members] = np.where(rows, size - 1, GAP)
            else:
                zeros = np.where(rows, 0.0, np.nan)[..., None]
                blocks[int(members[0])] = zeros.repeat(extended.factors[at].signature.dim, axis=2)
        if isinstance(data.values, Values):
            return replace(data, codes=codes, values=Values({**data.values.blocks, **blocks}))
        added = {n: own for first, block in blocks.items() for n, own in enumerate(block, first)}
        return replace(data, codes=codes, values={**data.values, **added})

    def _blocks(self, number: int, own: Expected) -> dict[str, FloatArray]:
        blocks, size, factor = dict(own.sets), self._sizes.get(number), self._graph.factors[number]
        if size is None:
            return blocks
        offset = np.zeros(factor.set_count) if own.offset is None else own.offset
        if own.family:
            offset = np.minimum(np.logaddexp.reduce(blocks["logs"], axis=1), 0.0)
            blocks["logs"] = blocks["logs"] - offset[:, None]
        witness = offset[:, None]
        if own.spread is not None:
            witness = np.pad(own.spread, ((0, 0), (0, 1), (0, 0)))
            witness[:, -1, 0] = np.sqrt(-2 * offset)
        if factor.when:
            witness = (witness.T * np.resize(factor.applies, len(witness))).T
        if size == 2:
            witness = np.hstack([safe_log(-np.expm1(witness)), witness])
        return {**blocks, "witness": np.ascontiguousarray(witness)}

    def __call__(self, state: Model) -> Expectations:
        expected = self._conjugates.expected(state.parameters)
        if self._model is None:
            self._plan(expected)
        blocks = self._extended.blocks
        values = {key: value for key, value in state.parameters.items() if key in blocks}
        for number, own in expected.items():
            for name, value in self._blocks(number, own).items():
                values[_key(number, name)] = value.reshape(blocks[_key(number, name)].shape)
        model = self._model = (self._model or Model(self._extended, values)).with_valid(values)
        found, split, added = self._run(model), len(self._graph.repeated), len(self._sizes)
        statistics = {
            number - added * (number >= split): own
            for number, own in found.statistics.items()
            if number < split or split + added <= number < len(self._graph.factors) + added
        }
        return replace(found, statistics=statistics)
