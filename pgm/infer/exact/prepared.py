"""One row after another, for which Python would otherwise be nearly all of the cost.

When the same real variables are observed again, their terms and the program are bound to buffers.
A later row then only fills those, and calls the kernels. Whatever is unusual about it, such as soft
evidence, a gap or a risk of underflow, sends it back to the general pass.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import FloatArray, non_counts
from pgm.data.encoded import GAP, Data, by_block
from pgm.data.encoding import encode_evidence
from pgm.errors import PgmError
from pgm.graph.model import Model
from pgm.graph.variables import Count, Discrete
from pgm.infer.exact.factor_terms import require_marginals
from pgm.infer.exact.machine import SAFE_LOG, TERMS_PER_CALL, Machine
from pgm.infer.exact.passes import ExactPass
from pgm.infer.exact.run import Run, Want
from pgm.infer.exact.workspace import Workspace
from pgm.infer.posterior import Posterior
from pgm.kernels.discrete import instructions as op
from pgm.kernels.discrete.marginals import answer
from pgm.lower.evidence import relevant
from pgm.lower.network import Network
from pgm.scopes import NONE, bounds

#: So many sets of real variables are remembered, each with at most this share of the budget.
_MAX_PATTERNS, _SHARE = 8, 1 / 64
#: Terms that try more joint states than this do better to read their observed switches.
_MAX_TERM_ENTRIES = 1 << 14
_NUMBERS = frozenset({float, int, np.float64, np.int64})
_NO_MESSAGE = np.empty(0)


class Bound(NamedTuple):
    """Kernel calls on their own buffers. One thread uses it at a time.

    Attributes:
        cells: By real variable, whether it is a count, and the places for its value.
        terms: The calls that fill the terms' tables.
        solve: `answer`, but for the states and the message.
        shift: What was subtracted from the fixed tables.
    """

    cells: list[tuple[str, bool, list[FloatArray]]]
    terms: list[Callable[[], object]]
    solve: Callable[[FloatArray, FloatArray], float]
    shift: float


class Prepared:
    """Answers single cases or, for a slice graph, steps past the early ones."""

    def __init__(self, model: Model, workspace: Workspace) -> None:
        self._model, self._workspace = model, workspace
        self._numbers: dict[Any, dict[Any, int]] = {}
        self._no_evidence = np.ones(model.graph.state_offsets[-1])
        #: By the names of the observed reals, the idle bindings; None if there can be none.
        self._idle: dict[tuple[Any, ...], list[Bound] | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Prepared, (self._model, self._workspace)

    def answer(self, findings: dict[Any, Any], message: FloatArray = _NO_MESSAGE) -> Any:
        """The posterior of every state and log Z, or None. It updates the log `message`.

        Arrays among the `findings` are replaced by copies.
        """
        states, numbers, reals = self._no_evidence.copy(), self._numbers, ()
        try:
            for name, finding in findings.items():
                if own := numbers[name]:
                    states[own[finding]] = -1.0
                else:
                    reals += (name,)  # type: ignore[assignment]
        except KeyError:
            return self.answer(findings, message) if self._learn_names(findings) else None
        except TypeError:
            return None
        try:
            bound = self._idle[reals].pop()  # type: ignore[union-attr]
        except (KeyError, IndexError, AttributeError):
            if (bound := self._new(reals, findings)) is None:
                return None
        cells, terms, solve, shift = bound
        log_z = math.nan
        if not cells or _fill(cells, findings):
            for term in terms:
                term()
            log_z = solve(states, message)
        if (idle := self._idle.get(reals)) is not None:
            idle.append(bound)
        return (states, log_z + shift) if log_z == log_z else None

    def _learn_names(self, findings: dict[Any, Any]) -> bool:
        """Number the states of newly named variables. False if there are none, or not only such."""
        graph, new = self._model.graph, findings.keys() - self._numbers.keys()
        for name in new:
            if type(name) is not str or (number := graph.variables.find(name)) is None:
                return False
            variable, own = graph.variables[number], {}
            if isinstance(variable, Discrete):
                first = int(graph.state_offsets[number])
                own = {state: first + at for at, state in enumerate(variable.states)}
                # A dict takes 1, 1.0 and True for one key, so they must mean one state.
                for value in range(min(variable.size + 1, 256)):
                    at = variable.find(value)
                    alike = [float(value), *[bool(value)] * (value < 2)]
                    if at is not None and all(variable.find(each) == at for each in alike):
                        own[value] = first + at  # type: ignore[index]
            self._numbers[name] = own
        return bool(new)

    def _new(self, reals: tuple[str, ...], findings: dict[Any, Any]) -> Bound | None:
        """Nothing the first time, since binding repays only a question that comes again."""
        if reals not in self._idle:
            self._idle = dict([*self._idle.copy().items(), (reals, [])][-_MAX_PATTERNS:])
        elif self._idle.get(reals) is not None:
            try:
                data = encode_evidence(self._model.graph, {name: findings[name] for name in reals})
            except PgmError:
                return None
            if len(data.values) < len(reals) or any(
                np.isnan(v).any() for v in data.values.values()
            ):
                return None
            try:
                if bound := _bind(self._model, self._workspace, data):
                    return bound
            except PgmError:
                pass
            self._idle[reals] = None
        return None


def _fill(cells: list[tuple[str, bool, list[FloatArray]]], findings: dict[Any, Any]) -> bool:
    """False if a value is anything but finite numbers of the right kind and shape."""
    for name, is_count, places in cells:
        value = findings[name]
        if type(value) in _NUMBERS:
            if not math.isfinite(value) or (is_count and (value < 0 or value % 1)):
                return False
            for place in places:
                if len(place) > 1:
                    return False
                place[0] = value
            continue
        if type(value) is list and _NUMBERS.issuperset(map(type, value)):
            value = np.array(value, dtype=np.float64)
        if type(value) is not np.ndarray or value.dtype.kind not in "fi":
            return False
        value = findings[name] = value.astype(np.float64)
        if not math.isfinite(value.sum()) or (is_count and non_counts(value).any()):
            return False
        for place in places:
            if place.shape != value.shape:
                return False
            place[:] = value
    return True


def _bind(model: Model, workspace: Workspace, row: Data) -> Bound | None:
    graph, network, budget = model.graph, Network.of(model.graph), workspace.budget
    if graph.reading or ((network.sizes == 0) & ((network.reach > 0) | network.is_constant)).any():
        return None
    rows, codes = graph.lag + 2 if graph.is_slice else 1, np.where(network.sizes > 0, 0, GAP)
    data = Data(
        codes.astype(np.int32)[:, None].repeat(rows, axis=1),
        by_block(row.values, lambda value: value.repeat(rows, axis=-2)),
        lengths=np.array([rows]) if graph.is_slice else None,
    )
    # Any discrete variable may be observed next time.
    needed, data = relevant(graph, data), replace(data, codes=np.full_like(data.codes, GAP))
    exact = ExactPass(graph, data, workspace, general=True, reads=False, needed=needed)
    if exact.step.is_empty or exact.term_entries > _MAX_TERM_ENTRIES:
        return None
    run, chunk = Run(exact.rows, model, Want.MARGINALS), exact.chunk(slice(rows - 1, rows))
    require_marginals(chunk.terms)
    step, tables = exact.step, run.tables
    planner = run.planner(chunk, run.link)
    if not planner.is_narrow(budget) or tables.log_bound > -SAFE_LOG / 2:
        return None
    program, product = run.program(planner, run.goal), planner.product
    if not program.is_simple or program.work > 2 * TERMS_PER_CALL:
        return None
    entries = np.arange(chunk.operands.entries) + step.message_size * step.is_chained
    places = [entries[place] for place in chunk.operands.places]
    ends = bounds(np.array([len(own) for own in places], dtype=np.int64))
    logs = np.zeros((ends[-1], 1))
    terms = [
        term.bind(model).repeated(logs[first:end])
        for term, first, end in zip(chunk.terms, ends, ends[1:], strict=False)
    ]
    cells: dict[int, list[FloatArray]] = {v: [value[-1]] for v, value in data.values.items()}
    for variable, place in (cell for term in terms if term for cell in term.cells):
        cells[variable].append(place)
    if program.memory > _SHARE * budget.memory or None in terms:
        return None
    machine = Machine(program)
    machine.logs = fixed = tables.phases[-1]
    machine.load(op.PLAIN)
    # A message must keep even its smallest entries, which later evidence may favour.
    least = math.inf if step.is_chained else math.exp(SAFE_LOG + tables.log_bound)
    finite = np.where(fixed > -np.inf, fixed, 0.0)
    lowest = SAFE_LOG - float(np.minimum.reduceat(finite, step.ends).sum())
    arrays = bounds(product.entries[product.is_varying]), np.concatenate([NONE, *places])
    arguments = *arrays, machine.buffer, logs.ravel(), least, lowest
    named = [(graph.variables[variable], own) for variable, own in cells.items()]
    return Bound(
        [(variable.name, isinstance(variable, Count), own) for variable, own in named],
        [term.fill for term in terms if term],
        partial(answer, program.code, program.pool, program.header, *arguments),
        float(tables.shifts[-1]),
    )


class Deferred:
    """Resolves joints and real variables by the general pass, which runs when first asked."""

    __slots__ = ("_arguments", "_ask", "_posterior")

    def __init__(self, ask: Callable[..., Posterior], *arguments: Any) -> None:
        self._ask, self._arguments = ask, arguments
        self._posterior: Posterior | None = None

    def __call__(self, variables: tuple[int, ...]) -> Any:
        if self._posterior is None:
            self._posterior = self._ask(*self._arguments)
        return self._posterior[tuple(self._posterior.graph.variables[v].name for v in variables)]
