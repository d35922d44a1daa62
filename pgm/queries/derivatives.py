"""How a posterior probability moves with each parameter."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import FloatArray
from pgm.display import Summarized, Summary
from pgm.errors import DataError, UnsupportedError
from pgm.families.table import Table
from pgm.graph.factors import Factor
from pgm.graph.family import Weights
from pgm.graph.model import Model
from pgm.graph.statistics import Counts
from pgm.graph.variables import Discrete, Variable
from pgm.infer.exact.junction_tree import JunctionTree
from pgm.infer.exact.passes import ExactPass
from pgm.learn.gradient.generalized_m_step import expected_gradient
from pgm.queries.findings import Findings

#: For a case, and for a sequence, whose messages have a floor.
_NEARLY_ZERO, _NEARLY_ONE = (1e-150, 1e-40), 1 - 2.0**-53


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
    evidence: Any = None,
) -> Sensitivity:
    """The derivative of P(target = state | evidence) by every parameter, zero entries included.

    With p = Z(state, e) / Z(e), dp = p (d log Z(state, e) - d log Z(e)), and each of the two terms
    takes one pass for all parameters. Factors that share a key add their derivatives.
    """
    findings = Findings.of(engine, evidence)
    model, cell = findings.engine.model, findings.target(target)
    variable = model.variables[cell.variable]
    index = variable.index(state)
    chosen = np.arange(variable.size) == index
    probability = float(findings.probabilities()[findings.states(cell)][index])
    # A state of probability zero has no log, but the other states' probability moves oppositely.
    event, scale = (chosen, probability) if probability > 0 else (~chosen, -1.0)
    whole = _log_gradient(findings.weighted(cell, np.ones(variable.size)))
    part = _log_gradient(findings.weighted(cell, event.astype(float)))
    derivatives = {key: scale * (part[key] - whole[key]) + 0.0 for key in whole}
    covaried = {
        key: _covaried(model.parameters[key], slopes)
        if model.graph.blocks[key].constraint == "simplex"
        else slopes
        for key, slopes in derivatives.items()
    }
    return Sensitivity(
        model, findings.name(cell), variable.states[index], probability, derivatives, covaried
    )


def _log_gradient(findings: Findings) -> dict[str, FloatArray]:
    """d log Z(evidence) by key."""
    graph = findings.graph
    is_tabular = findings.exact.network.is_tabular and not graph.is_slice
    totals = {key: np.zeros(block.shape) for key, block in graph.blocks.items()}
    for key, slopes in (_from_tables if is_tabular else _from_expectations)(findings):
        totals[key] += slopes
    return totals


def _from_tables(findings: Findings) -> Iterator[tuple[str, FloatArray]]:
    """The chain rule from the derivatives by table entry."""
    graph, model, counts = findings.graph, findings.engine.model, {}
    inner = _inside_ranges(model)
    for number, slopes in enumerate(findings.exact.by_table(model, derivatives=True)[1] or ()):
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


def _from_expectations(findings: Findings) -> Iterator[tuple[str, FloatArray]]:
    """Fisher's identity: the gradient of log Z is the posterior mean of the factors' gradients."""
    graph, data, inner = findings.graph, findings.data, _inside_ranges(findings.engine.model)
    # A neutral finding keeps a table that would be dropped because its rows sum to one.
    neutral = {
        child: np.ones((data.rows, factor.sizes[-1]))
        for factor, scopes in zip(graph.factors, graph.scopes, strict=True)
        if type(factor.family) is Table
        for child in scopes[:, -1].tolist()
        if data.codes[child].min() < 0
    }
    data = replace(data, likelihoods={**neutral, **data.likelihoods})
    found = ExactPass(graph, data, findings.engine.workspace).expectations(inner)
    if not math.isclose(found.log_likelihood, findings.log_evidence(), rel_tol=1e-12, abs_tol=1e-9):
        raise UnsupportedError(
            "The posterior is too steep at a probability of 0 or 1 for a derivative to be found. "
            "The evidence strongly favours a state that the model forbids; check both."
        )
    yield from expected_gradient(inner, found.statistics).items()


def _stores_table(factor: Factor) -> bool:
    return type(factor.family) in (Table, Weights)


def _inside_ranges(model: Model) -> Model:
    """The model just off its zeros: d f = f d log f has a value there only as a limit."""
    graph, moved, least = model.graph, {}, _NEARLY_ZERO[model.graph.is_slice]
    for factor, bindings in zip(graph.factors, graph.bindings, strict=True):
        for key, _ in bindings.values():
            if graph.blocks[key].constraint == "probability":
                moved[key] = model.parameters[key].clip(least, _NEARLY_ONE)
            elif _stores_table(factor):
                moved[key] = np.where(model.parameters[key], model.parameters[key], least)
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
