"""How a posterior probability moves with each parameter."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import FloatArray
from pgm.data.encoding import Evidence, encode_evidence, soft_evidence
from pgm.display import Summarized, Summary
from pgm.errors import DataError, UnsupportedError
from pgm.families.table import Table
from pgm.graph.factors import Factor
from pgm.graph.family import Weights
from pgm.graph.model import Model
from pgm.graph.statistics import Counts
from pgm.graph.variables import Discrete, Variable
from pgm.infer.junction_tree import JunctionTree
from pgm.learn.gradient.generalized_m_step import expected_gradient
from pgm.queries.arguments import by_name, engine_for, unobserved_target

_NEARLY_ZERO, _NEARLY_ONE = 1e-150, 1 - 2.0**-53


class Entry(NamedTuple):
    """One parameter, and the derivatives of the posterior by it."""

    key: str
    label: str
    value: float
    derivative: float
    covaried: float


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity(Summarized):
    """The derivatives of `probability`, which is P(`target` = `state` | evidence).

    Attributes:
        derivatives: By key, shaped as `model.parameters[key]`, with every other entry held still.
        covaried: The same, but the rest of a row of probabilities keeps its proportions and the
            row's sum. If all of the rest are zero, they move equally.
    """

    model: Model
    target: str
    state: str
    probability: float
    derivatives: Mapping[str, FloatArray]
    covaried: Mapping[str, FloatArray]

    def ranked(self, count: int | None = None) -> list[Entry]:
        """The `count` entries, or all, with the largest covaried derivatives in magnitude."""
        if count is not None and count < 0:
            raise DataError(f"Ask for 0 entries or more, not {count}.")
        return list(islice(self._largest_first(), count))

    def _largest_first(self) -> Iterator[Entry]:
        graph, keys = self.model.graph, list(self.covaried)
        # The variables along the last axes of each block that is a table.
        own_axes = {
            binding.key: factor.signature.children
            for factor, bindings in zip(graph.factors, graph.bindings, strict=True)
            for binding in bindings.values()
            if _stores_table(factor)
        }
        starts = np.cumsum([0, *(self.covaried[key].size for key in keys)])
        flat = np.concatenate([[], *(self.covaried[key].ravel() for key in keys)])
        for position in np.argsort(-np.abs(flat), kind="stable"):
            number = int(starts.searchsorted(position, "right")) - 1
            block = graph.blocks[keys[number]]
            at = np.unravel_index(position - starts[number], block.shape)
            split = len(block.selectors)
            own = _label(own_axes.get(block.key, ()), at[split:]) or str(list(map(int, at[split:])))
            given = _label(block.selectors, at[:split])
            tables = self.model.parameters, self.derivatives, self.covaried
            label = f"{own} | {given}" if given else own
            yield Entry(block.key, label, *(float(table[block.key][at]) for table in tables))

    def summary(self) -> Summary:
        title = f"Sensitivity of P({self.target}={self.state} | evidence) = {self.probability:.6g}"
        header = ["key", "entry", "value", "derivative", "covaried"]
        return Summary(title, header, self._largest_first())


def _label(axes: tuple[Any, ...], at: tuple[Any, ...]) -> str:
    return ", ".join(
        f"{axis.name}={axis.states[index]}" if isinstance(axis, Discrete) else f"copy {index}"
        for axis, index in zip(axes, at, strict=False)
    )


def sensitivity(
    engine: JunctionTree | Model,
    target: str | Variable,
    state: Any,
    evidence: Evidence | None = None,
) -> Sensitivity:
    """The derivative of P(target = state | evidence) by every parameter, zero entries included.

    With p = Z(state, e) / Z(e), dp = p (d log Z(state, e) - d log Z(e)), and each of the two terms
    takes one pass for all parameters. Factors that share a key add their derivatives.
    """
    engine = engine_for(engine)
    model = engine.model
    findings = by_name(model.graph, evidence)
    variable = unobserved_target(model.graph, target, findings)
    index = variable.index(state)
    chosen = np.arange(variable.size) == index
    weights = soft_evidence(variable, findings.get(variable.name, np.ones(variable.size)))

    probability = float(engine.query(findings)[variable.name][variable.states[index]])
    # A state of probability zero has no log, but the other states' probability moves oppositely.
    event, scale = (chosen, probability) if probability > 0 else (~chosen, -1.0)
    whole = _log_gradient(engine, {**findings, variable.name: weights})
    part = _log_gradient(engine, {**findings, variable.name: weights * event})
    derivatives = {key: scale * (part[key] - whole[key]) + 0.0 for key in whole}
    covaried = {
        key: _covaried(model.parameters[key], slopes)
        if model.graph.blocks[key].constraint == "simplex"
        else slopes
        for key, slopes in derivatives.items()
    }
    return Sensitivity(
        model, variable.name, variable.states[index], probability, derivatives, covaried
    )


def _log_gradient(engine: JunctionTree, evidence: Evidence) -> dict[str, FloatArray]:
    """d log Z(evidence) by key."""
    graph = engine.model.graph
    is_tabular = graph.is_discrete and all(factor.is_table for factor in graph.factors)
    totals = {key: np.zeros(block.shape) for key, block in graph.blocks.items()}
    for key, slopes in (_from_tables if is_tabular else _from_expectations)(engine, evidence):
        totals[key] += slopes
    return totals


def _from_tables(engine: JunctionTree, evidence: Evidence) -> Iterator[tuple[str, FloatArray]]:
    """The chain rule from the derivatives by table entry."""
    graph, inner = engine.model.graph, _inside_ranges(engine.model)
    counts = {}
    for number, slopes in enumerate(engine.table_derivatives(evidence)[1]):
        factor = graph.factors[number]
        if not _stores_table(factor):
            counts[number] = Counts(slopes * np.exp(inner.log_table(number)))
            continue
        ((key, rows),) = graph.bindings[number].values()
        shape, total = graph.blocks[key].set_shape, np.zeros(graph.blocks[key].shape)
        applies = np.tile(factor.applies.ravel(), factor.parameter_copies)
        rows = np.arange(factor.set_count) if rows is None else rows
        np.add.at(total.reshape(-1, *shape), rows[applies], slopes.reshape(-1, *shape)[applies])
        yield key, total
    yield from expected_gradient(inner, counts).items()


def _from_expectations(
    engine: JunctionTree, evidence: Evidence
) -> Iterator[tuple[str, FloatArray]]:
    """Fisher's identity: the gradient of log Z is the posterior mean of the factors' gradients."""
    graph, inner = engine.model.graph, _inside_ranges(engine.model)
    # A neutral finding keeps a table that would be dropped because its rows sum to one.
    children = {
        i.variables[-1] for i in graph.instances() if type(graph.factors[i.factor].family) is Table
    }
    neutral = {graph.variables[v].name: np.ones(graph.variables.sizes[v]) for v in children}
    nearby = JunctionTree(
        inner, max_memory=engine.max_memory, max_time=engine.max_time, n_jobs=engine.n_jobs
    )
    found = nearby.expectations(encode_evidence(graph, {**neutral, **evidence}))
    if not math.isclose(found.log_likelihood, engine.log_evidence(evidence), abs_tol=1e-9):
        raise UnsupportedError(
            "The posterior is too steep at a probability of 0 or 1 for a derivative to be found. "
            "The evidence strongly favours a state that the model forbids; check both."
        )
    yield from expected_gradient(inner, found.statistics).items()


def _stores_table(factor: Factor) -> bool:
    return type(factor.family) in (Table, Weights)


def _inside_ranges(model: Model) -> Model:
    """The model just off its zeros: d f = f d log f has a value there only as a limit."""
    graph, moved = model.graph, {}
    for factor, bindings in zip(graph.factors, graph.bindings, strict=True):
        for key, _ in bindings.values():
            if graph.blocks[key].constraint == "probability":
                moved[key] = model.parameters[key].clip(_NEARLY_ZERO, _NEARLY_ONE)
            elif _stores_table(factor):
                moved[key] = np.where(model.parameters[key], model.parameters[key], _NEARLY_ZERO)
    return model.with_parameters(moved)


def _covaried(rows: FloatArray, slopes: FloatArray) -> FloatArray:
    """Each entry's slope less the mean slope of the rest of its row, weighted by their values."""
    states = rows.shape[-1]
    if states == 1:
        return np.zeros(rows.shape)
    rest, evenly = _sum_of_others(rows), _sum_of_others(slopes) / (states - 1)
    mean = np.divide(_sum_of_others(rows * slopes), rest, out=evenly, where=rest > 0)
    return np.asarray(slopes - mean)


def _sum_of_others(rows: FloatArray) -> FloatArray:
    """Never a difference from the total, which would lose the small entries beside a large one."""
    others = np.zeros(rows.shape)
    others[..., 1:] += rows[..., :-1].cumsum(axis=-1)
    others[..., :-1] += rows[..., :0:-1].cumsum(axis=-1)[..., ::-1]
    return others
