"""The best states of some variables when the others are summed out, and the runners-up."""

import heapq
import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.data.encoded import Data
from pgm.errors import BudgetError, DataError, UnsupportedError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Plate, Variable
from pgm.infer.exact.outliers import ROUNDING, prune
from pgm.infer.exact.passes import ExactPass
from pgm.infer.exact.products import shifted_tables
from pgm.infer.exact.run import NO_DRAWS, Chunk, Run, Want
from pgm.infer.exact.solver import Ranked, Solver
from pgm.infer.exact.workspace import Workspace
from pgm.kernels.discrete import instructions as op
from pgm.kernels.discrete.scaling import add_up
from pgm.lower.evidence import relevant
from pgm.lower.network import Network
from pgm.lower.step import FixedTables, Step
from pgm.plan.planner import Planner
from pgm.plan.schedule import Goal
from pgm.plan.sum_product import SumProduct
from pgm.scopes import NONE, PAD, at, bounds, entry_offsets, row_major, stacked
from pgm.structure.ordering import Order

#: Taking all sums first is preferred to searching up to this many entries, or this many times the
#: entries of a free order.
_DIRECT_ENTRIES, _DIRECT_RATIO = 2**22, 64
#: A bound may have tables of this size, if that makes it tighter.
_BOUND_ENTRIES = 4096
#: Log probabilities closer than this count as a tie, so that rounding opens no branch.
_TIE = 1e-12

#: A chunk, where its terms are among all entries, and which of its (rows, entries) those are.
Terms = tuple[Chunk, slice, IntArray]


def best_states(
    model: Model, data: Data, asked: IntArray, count: int, workspace: Workspace
) -> list[Ranked]:
    """Up to `count` log probabilities and (asked, rows) states of all the rows, the best first."""
    exact = _without_barren(model, data, asked, workspace)
    step, known = exact.step, np.empty((len(asked), data.rows), dtype=np.intp)
    summed, is_handed_on, pairs, given = step.kept.get(
        (best_states, asked.tobytes()), lambda: _places(step, asked)
    )
    if len(given):
        known[given] = data.codes[asked[given]]
    run = Run(exact.rows, model, Want.BEST_STATES, summed)
    if count == 1 and data.rows > 1 and is_handed_on:
        total = 0.0
        for solved, paths in exact.choices(run, None, NO_DRAWS):
            total += add_up(solved.log_rows)
            for line, slot in pairs:
                known[line, solved.chunk.rows] = paths[:, 0, slot]
        return [(total, known)]
    product, tables, shift, variables, terms = _unrolled(exact, run)
    ranked, (lines, slots) = list[Ranked](), np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    found = _search(product, tables, count, workspace)
    if found and found[0][0] < -op.FAR_LOG:
        found = _refined(run, product, tables, found, terms)
    for value, states in found:
        own = known.copy()
        own[lines] = states[variables[slots]]
        ranked.append((value + shift, own))
    return ranked


def _places(step: Step, asked: IntArray) -> tuple[IntArray, bool, list[list[int]], IntArray]:
    """The slots to sum, whether the message has none of them, the (position, slot) of each asked
    variable that is hidden, and the positions of the others.
    """
    is_summed = ~np.isin(step.slots % len(step.removed), asked)
    free = np.flatnonzero(~step.removed[asked])
    pairs = np.column_stack([free, step.hidden.searchsorted(asked[free])]).tolist()
    given = np.flatnonzero(step.removed[asked])
    return np.flatnonzero(is_summed), not is_summed[step.outgoing].any(), pairs, given


def asked_numbers(graph: Graph, variables: Any) -> IntArray:
    """The numbers of the variables and plates' members to maximize, each once."""
    numbers: list[int] = []
    keys: Any = [variables] if isinstance(variables, str | Variable | Plate) else variables
    for key in keys:
        members = graph.variables.plate(str(getattr(key, "name", key)))
        number = graph.variables.number(key) if members is None else members.start
        if not graph.variables.sizes[number]:
            raise UnsupportedError(
                f"{graph.variables[number].name!r} is not discrete, so it cannot be maximized. "
                "Read its mean and variance from JunctionTree.query instead."
            )
        numbers += members or [number]
    if not numbers:
        raise DataError("Name at least one variable to maximize.")
    return np.array([*dict.fromkeys(numbers)])


def as_product(
    model: Model, data: Data, asked: IntArray, workspace: Workspace
) -> tuple[SumProduct, FloatArray, float, IntArray]:
    """One case as a product, its log tables, what was subtracted from them, and the graph's number
    for each of its variables. Those that bear on neither `asked` nor the evidence are left out.
    """
    exact = _without_barren(model, data, asked, workspace)
    product, tables, shift, *_ = _unrolled(exact, Run(exact.rows, model, Want.BEST_STATES, NONE))
    return product, tables.logs[0], shift, exact.step.hidden


def _without_barren(model: Model, data: Data, asked: IntArray, workspace: Workspace) -> ExactPass:
    """A pass that reads, in their first state, the variables whose tables only sum to one."""
    graph = model.graph
    if graph.is_slice and (exact := ExactPass(graph, data, workspace)).rows.needed is None:
        return exact
    codes = data.codes.copy()
    codes[asked] = 0
    needed = relevant(graph, replace(data, codes=codes))
    if not graph.is_slice:
        codes[asked] = data.codes[asked]
        codes[Network.of(graph).is_child & (graph.variables.sizes > 0) & ~needed.any(axis=1)] = 0
        data = replace(data, codes=codes)
    return ExactPass(graph, data, workspace, needed=needed)


def _unrolled(
    exact: ExactPass, run: Run
) -> tuple[SumProduct, FixedTables, float, IntArray, list[Terms]]:
    """All rows as one product, what was subtracted from it, its (hidden, rows) variables, and
    where the terms are in it.
    """
    step, data, count = exact.step, exact.data, len(exact.network.sizes)
    hidden, rows = len(step.hidden), np.arange(data.rows)[:, None]
    lags, named = np.divmod(step.slots, count)
    when = np.where(exact.network.is_constant[named], rows - data.steps[:, None], rows - lags)
    # By row and slot. A slot before the start of its sequence is in its first state.
    variables = np.where(
        lags > data.steps[:, None], PAD, when * hidden + step.hidden.searchsorted(named)
    )
    sizes = np.ones(data.rows * hidden, dtype=np.int64)
    sizes[variables[:, :hidden]] = step.sizes[:hidden]
    scopes, logs, terms, shift = [], [], [], 0.0

    def add(own: IntArray, slots: IntArray, values: FloatArray) -> IntArray:
        """Tables over `slots` for some rows, from (rows, entries) `values`. Returns those taken."""
        shapes = at(step.sizes, slots, 1)
        joined = np.pad(own, ((0, 0), (0, 1)), constant_values=PAD)[:, slots].reshape(
            -1, slots.shape[1]
        )
        starts = np.add.outer(
            np.arange(len(own)) * values.shape[1], bounds(shapes.prod(axis=1))[:-1]
        )
        strides = np.tile(row_major(shapes), (len(own), 1))
        scopes.append(joined)
        taken = entry_offsets(at(sizes, joined, 1), strides, starts.ravel())
        logs.append(values.ravel()[taken])
        return taken

    for chunk in (chunk for piece in exact.pieces for chunk in piece):
        solved, own = run.start(chunk, op.LOG), variables[chunk.rows]
        inputs, shift = solved.inputs, shift + float(solved.log_rows.sum())
        first, taken = sum(map(len, logs)), add(own, chunk.operands.scopes, inputs.tables.T)
        terms.append((chunk, slice(first, first + len(taken)), taken))
        add(own, step.scopes, run.tables.logs.take(inputs.steps, axis=0, mode="clip"))
        for slot, codes in zip(run.watched.tolist(), inputs.codes[:, :, None], strict=True):
            allowed = (codes < 0) | (codes == np.arange(step.sizes[slot]))
            add(own, np.array([[slot]]), np.where(allowed, 0.0, -np.inf))
    summed = np.unique(variables[:, run.summed[run.summed < hidden]])
    product = SumProduct(sizes, stacked(scopes), summed=summed)
    tables, top = shifted_tables(product, np.concatenate(logs))
    return product, tables, shift + top, variables[:, :hidden].T, terms


def _search(
    product: SumProduct, tables: FixedTables, count: int, workspace: Workspace
) -> list[Ranked]:
    def planner(own: SumProduct) -> Planner:
        found: Planner = workspace.kept.get(
            own.key, lambda: Planner(own, final=bool(len(product.summed)))
        )
        return found

    direct = planner(product)
    if len(product.summed) and count == 1:
        free = planner(replace(product, summed=NONE)).order
        affordable = direct.order.entries <= max(_DIRECT_ENTRIES, _DIRECT_RATIO * free.entries)
        fitted = direct.fitted(Goal.CHOICES, workspace.budget) if affordable else None
        if fitted is None or not fitted.fits:
            order = _sums_early(free, product.is_chosen)
            open_ = order[(product.is_chosen & (product.sizes > 1))[order]][::-1].copy()
            bound = planner(replace(product, watched=open_, order=order))
            return _branch_and_bound(Solver(workspace, bound, tables), workspace.budget.time)
    return Solver(workspace, direct, tables).ranked(np.empty(0), count)


def _refined(
    run: Run, product: SumProduct, tables: FixedTables, rough: list[Ranked], terms: list[Terms]
) -> list[Ranked]:
    """Search again without overruled outliers."""
    workspace, hidden = run.workspace, len(run.step.hidden)
    free, logs = replace(product, summed=NONE), tables.logs[0, :-1, None].copy()
    count, strides = len(product.scopes), row_major(at(product.sizes, product.scopes, 1))

    def best(own: FloatArray) -> IntArray:
        states = _search(free, shifted_tables(free, own[:, 0])[0], 1, workspace)[0][1]
        return np.asarray((at(states, product.scopes, 0) * strides).sum(axis=1, keepdims=True))

    def untie(depths: FloatArray) -> float:
        # All rows are one here, so each is taken to be as deep as they are together.
        gained = 0.0
        for chunk, place, taken in terms:
            own = np.full((chunk.count, chunk.operands.entries), -np.inf)
            own.flat[taken] = logs[place, 0]
            gained += run.break_ties(chunk, own.T, depths.repeat(chunk.count)).sum()
            logs[place, 0] = own.flat[taken]
        return gained

    ends, rows = bounds(product.entries[:count]), product.scopes.max(axis=1) // hidden
    (shift,) = prune(logs, ends, best, untie, lambda table, _: rows[table])
    found = _search(product, shifted_tables(product, logs[:, 0])[0], len(rough), workspace)
    # Assignments with a pruned entry are negligible, but may be needed to fill the list.
    fine = {states.tobytes(): (value + shift, states) for value, states in found}
    rest = [(value + ROUNDING * shift, own) for value, own in rough if own.tobytes() not in fine]
    return heapq.nlargest(len(rough), [*fine.values(), *rest], key=lambda each: each[0])


def _sums_early(order: Order, chosen: BoolArray) -> IntArray:
    """The order, with each chosen variable put off while that keeps its cliques small.

    The fewer maxima come before a sum, the tighter is the bound (Park and Darwiche, 2003).
    """
    sizes, steps = order.graph.sizes.tolist(), list[int]()
    waiting: list[list[int]] = [[] for _ in sizes]
    for clique, parent, late in zip(order.step_cliques, order.parents, waiting, strict=True):
        entries = math.prod(sizes[variable] for variable in [*clique, *late])
        while late and entries > _BOUND_ENTRIES:
            entries /= sizes[late[0]]
            steps.append(late.pop(0))
        (late if chosen[clique[0]] and sizes[clique[0]] > 1 else steps).append(clique[0])
        (waiting[parent] if parent >= 0 else steps).extend(late)
    return np.array(steps, dtype=np.int64)


def _branch_and_bound(solver: Solver, seconds: float) -> list[Ranked]:
    """Fix the watched variables in turn, and leave a branch whose bound the best so far reaches."""
    product, deadline = solver.planner.product, time.monotonic() + seconds
    starts, best, floor = product.states, list[Ranked](), -math.inf

    def bound(states: tuple[int, ...]) -> float:
        weights = np.zeros(starts[-1])
        weights[: starts[len(states)]] = -np.inf
        weights[starts[: len(states)] + np.array(states, dtype=np.int64)] = 0.0
        return float(solver.root(weights, algebra=op.MAX)[0])

    pending: list[tuple[float, tuple[int, ...]]] = [(bound(()), ())]
    while pending:
        value, states = pending.pop()
        if value <= floor + _TIE:
            continue
        if len(states) == len(product.watched):
            assignment = np.zeros(len(product.sizes), dtype=np.int64)
            assignment[product.watched] = states
            best, floor = [(value, assignment)], value
            continue
        if time.monotonic() > deadline:
            raise BudgetError(
                f"The search over {len(product.watched)} variables did not finish in {seconds:g} "
                "seconds. Raise max_time, or ask about fewer variables."
            )
        options = [(*states, state) for state in range(product.sizes[product.watched[len(states)]])]
        pending += sorted((bound(option), option) for option in options)
    return best
