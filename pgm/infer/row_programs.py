"""The programs for the rows of some data, compiled as they are needed."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.infer.terms import Setting, Slot, Term
from pgm.kernels.stretches import STRETCHES
from pgm.plan.budget import SECONDS_PER_TERM
from pgm.plan.program import MAX_TENSOR, Program, buffer_entries, compile_program
from pgm.plan.rows import RowStructure
from pgm.plan.schedule import Descent
from pgm.plan.tree import build_tree
from pgm.structure.ordering import Order, find_order
from pgm.threads import Recent

#: Cases run side by side, as many as keep the buffer within about this many entries.
_CACHED_ENTRIES = 1 << 17
#: Steps run abreast if one has at most this many entries.
_ABREAST_ENTRIES = 1 << 14
#: ...and if lanes in early phases add at most this many runs to the average step.
_EXTRA_RUNS = 4


class Form(Enum):
    CASES = "independent rows side by side"
    STEPS = "one step after another"
    ABREAST = "stretches of steps side by side"


class Want(Enum):
    LIKELIHOOD = "each row's log-likelihood"
    STATISTICS = "also the terms' posteriors and the fixed tables' counts"
    MARGINALS = "also the terms' posteriors and every variable's"
    FILTERED = "as MARGINALS, given each row and those before it alone"
    BEST = "the most probable assignment"
    DRAWS = "posterior draws"


class Chunk:
    """A run of rows and its terms, which are grouped by scope."""

    def __init__(self, rows: slice, terms: Sequence[Term], sizes: IntArray) -> None:
        self.rows, self.terms = rows, terms
        self.members: dict[tuple[Slot, ...], list[int]] = {} if terms else {(): []}
        for number, term in enumerate(terms):
            self.members.setdefault(term.scope, []).append(number)
        self.scopes = tuple(self.members)
        ends = np.cumsum([0, *(math.prod(int(sizes[v]) for v, _ in s) for s in self.scopes)])
        self.parts = {s: slice(a, b) for s, a, b in zip(self.scopes, ends, ends[1:], strict=False)}
        self.entries, self.count = int(ends[-1]), rows.stop - rows.start


class Spare:
    """Arrays kept from one pass to the next, since touching fresh memory costs more than a pass."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[int, ...], list[FloatArray]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"_arrays": {}}

    def take(self, *shape: int) -> FloatArray:
        try:
            return self._arrays[shape].pop()
        except (KeyError, IndexError):
            return np.empty(shape)

    def give_back(self, array: FloatArray) -> None:
        self._arrays.setdefault(array.shape, []).append(array)


class RowPrograms:
    """The programs of a row structure, compiled as they are needed."""

    def __init__(self, setting: Setting, structure: RowStructure) -> None:
        self.setting, self.structure, self.budget = setting, structure, setting.budget
        codes, needed = setting.data.codes, setting.needed
        self._seen = [v for v in structure.hidden if needed[v].any() and codes[v].max() >= 0]
        self._programs: Recent[Program] = Recent(256)
        self._orders: Recent[Order] = Recent(256)
        self.spare = Spare()
        self._ones = np.ones(0)

    def ones(self, chunk: Chunk) -> FloatArray:
        """Unit weights, which all chunks share."""
        ones = self._ones
        if len(ones) < chunk.count:
            ones = self._ones = np.ones(chunk.count)
        return ones[: chunk.count]

    def watched(self, want: Want) -> list[int]:
        return self.structure.hidden if want in (Want.MARGINALS, Want.FILTERED) else self._seen

    def order(self, scopes: tuple[tuple[Slot, ...], ...]) -> Order:
        def find() -> Order:
            off = dict.fromkeys(("posteriors", "marginals", "counts"), False)
            network = self.structure.network(scopes, (), chained=True, **off)
            sizes = np.array(network.sizes, dtype=np.int64)
            return find_order(sizes, [part.scope for part in network.operands], keep=network.kept)

        return self._orders.get(scopes, find)

    def get(self, chunk: Chunk, want: Want, form: Form) -> Program:
        key = (chunk.scopes, Want.MARGINALS if want is Want.FILTERED else want, form)
        return self._programs.get(key, lambda: self._compile(*key))

    def suits_abreast(self, chunk: Chunk, want: Want) -> bool:
        size, early = self.get(chunk, want, Form.STEPS).size, self.structure.phases - 1
        if (
            early > _EXTRA_RUNS
            and STRETCHES * np.mean(self.setting.data.steps < early) > _EXTRA_RUNS
        ):
            return False
        return size <= _ABREAST_ENTRIES and 32 * STRETCHES * size <= self.budget.memory

    def _compile(self, scopes: tuple[tuple[Slot, ...], ...], want: Want, form: Form) -> Program:
        order, rows, memory = self.order(scopes), self.setting.data.rows, self.budget.memory
        seconds = order.entries * SECONDS_PER_TERM
        if order.largest > MAX_TENSOR or seconds > self.budget.time:
            raise self.budget.refusal(order.entries, order.width, 8 * order.entries, seconds * rows)
        network = self.structure.network(
            scopes,
            self.watched(want),
            chained=form is not Form.CASES,
            posteriors=want in (Want.STATISTICS, Want.MARGINALS),
            marginals=want is Want.MARGINALS,
            counts=want is Want.STATISTICS,
        )
        tree = build_tree(network, order.variables.tolist())
        descent = Descent.CHOICES if want in (Want.BEST, Want.DRAWS) else Descent.ADJOINTS
        entries = buffer_entries(tree, descent, frugal=False)
        if 8 * entries > memory:
            raise self.budget.refusal(order.entries, order.width, 8 * entries, seconds * rows)
        if form is Form.ABREAST:
            return compile_program(tree, descent, memory, width=STRETCHES)
        width = 1
        for lanes, cached in ((8, 1), (32, 16), (128, 256)) if form is Form.CASES else ():
            if (
                entries * cached <= _CACHED_ENTRIES
                and 8 * entries * lanes <= memory
                and 2 * rows >= lanes
            ):
                width = lanes
        return compile_program(tree, descent, memory, width=width)
