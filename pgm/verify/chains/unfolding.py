"""A slice as an automaton, whose states are what a step hands to the next."""

import math
from collections import defaultdict

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.errors import BudgetError
from pgm.graph.graph import Instance
from pgm.graph.timing import FOREVER
from pgm.reference.tables import LogTable, log_sum, product, summed_out
from pgm.verify.chains.alphabet import Alphabet, selectors, slots
from pgm.verify.chains.automaton import Automaton, log_sums
from pgm.verify.pair import Pair, Side
from pgm.verify.plain.discrete import no_distribution

#: The most joint states that decide a step's letter.
_MAX_LETTERS = 1 << 17


def steady_step(pair: Pair) -> int:
    """The step from which both models do the same for ever."""
    graphs = [side.model.graph for side in pair.sides]
    edges = [e for g in graphs for span in g.spans for e in (span.start, span.stop) if e < FOREVER]
    return max(1, *edges, *(graph.lag for graph in graphs))


def handed_on(side: Side, needed: list[Instance], compared: list[int], step: int) -> list[int]:
    """The slots that `step` takes from the one before it. A constant keeps lag 0."""
    reach = defaultdict(int, dict.fromkeys(side.own(compared), 0))
    for instance in needed:
        for variable, lag in zip(instance.variables, instance.lags, strict=True):
            reach[variable] = max(reach[variable], lag)
    variables = side.model.variables
    held = [v for v in sorted(reach) if step and variables[v].constant]
    lagged = ((v, lag) for v in sorted(reach) for lag in range(1, min(reach[v], step) + 1))
    return held + [variable + lag * len(variables) for variable, lag in lagged]


def before(side: Side, slot: int) -> int:
    """What a slot of the next step is in this one."""
    count = len(side.model.variables)
    return slot - count if slot >= count else slot


def unfolded(
    pair: Pair, side: Side, needed: list[Instance], alphabet: Alphabet, max_entries: int
) -> Automaton:
    """Each early step has states of its own, and is scaled so that all its words weigh 1 in sum."""
    graph, last = side.model.graph, steady_step(pair)
    sizes = graph.variables.sizes.tolist() * (graph.lag + 1)
    layers = [
        [slot for slot in handed_on(side, needed, alphabet.discrete, step) if sizes[slot] > 1]
        for step in range(last + 1)
    ]
    counts = [math.prod(sizes[slot] for slot in layer) for layer in layers]
    if sum(counts) > max_entries:
        raise BudgetError(f"A step hands on 10^{math.log10(counts[-1]):.1f} joint states.")
    offsets = np.cumsum([0, *counts])
    parts: list[tuple[IntArray, IntArray, IntArray, FloatArray]] = []
    forward = np.zeros(1)
    for step in range(last + 1):
        following = min(step + 1, last)
        active = [instance for instance in needed if step in graph.spans[instance.factor]]
        emissions = [instance for instance in active if not side.is_table(instance)]
        spelling = {s for instance in emissions for s in selectors(side, instance)}
        spelling.update(side.own(alphabet.discrete))
        if (letters := math.prod(sizes[slot] for slot in spelling)) > _MAX_LETTERS:
            raise BudgetError(f"A step emits 10^{math.log10(letters):.1f} different values.")
        outgoing = [before(side, slot) for slot in layers[following]]
        kept = {*layers[step], *outgoing, *spelling}
        room = max_entries - sum(len(part[0]) for part in parts[:-1])
        states, weight = _entries(side, active, kept, sizes, room)
        source, target, cell = (
            _joint(states, own, sizes, len(weight)) for own in (layers[step], outgoing, [*spelling])
        )
        reached, sums = log_sums(target, forward[source] + weight)
        total = log_sum(sums)
        if total == -np.inf:
            raise no_distribution()
        forward = np.full(counts[following], -np.inf)
        forward[reached] = sums - total
        example = np.full(letters, -1)
        example[cell] = np.arange(len(cell))
        rows = example[example >= 0]
        emitted = {slot: states[slot][rows] for slot in spelling}
        example[example >= 0] = alphabet.spell(side, emissions, emitted, len(rows))
        source, target = source + offsets[step], target + offsets[following]
        parts.append((example[cell], source, target, weight - total))
    start = np.where(np.arange(offsets[-1]), -np.inf, 0.0)
    return Automaton(start, np.zeros(len(start)), *map(np.concatenate, zip(*parts, strict=True)))


def _entries(
    side: Side, active: list[Instance], kept: set[int], sizes: list[int], max_entries: int
) -> tuple[dict[int, Array], FloatArray]:
    """The joint states of `kept` that a step's tables allow, and their log weights."""
    factors, tables = side.model.graph.factors, []
    values = {i.factor: side.model.log_table(i.factor) for i in active if side.is_table(i)}
    for instance in filter(side.is_table, active):
        table = values[instance.factor][0 if factors[instance.factor].shared else instance.copy]
        scope = tuple(slot for slot in slots(side, instance) if sizes[slot] > 1)
        tables.append(LogTable(scope, table.squeeze()))
    hidden = {slot for table in tables for slot in table.scope} - kept
    axes = [LogTable((slot,), np.zeros(sizes[slot])) for slot in kept if sizes[slot] > 1]
    tables = summed_out(tables, hidden, sizes, max_entries)
    scope, logs = product([*tables, *axes], sizes, max_entries)
    cells = np.flatnonzero(logs > -np.inf)
    states = dict.fromkeys(kept, np.zeros(len(cells), dtype=np.int64))
    states.update(zip(scope, np.unravel_index(cells, logs.shape) if scope else (), strict=True))
    return states, logs.ravel()[cells]


def _joint(states: dict[int, Array], scope: list[int], sizes: list[int], rows: int) -> IntArray:
    joint = np.zeros(rows, dtype=np.int64)
    for slot in scope:
        joint = joint * sizes[slot] + states[slot]
    return joint
