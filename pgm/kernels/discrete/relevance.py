"""Which values have an observed descendant."""

from pgm.arrays import BoolArray, IntArray
from pgm.kernels.compiler import kernel


@kernel
def mark_ancestors(needed: BoolArray, arcs: IntArray, steps: IntArray) -> None:
    """Spread `needed` (variables, rows) from children to parents, in place.

    Each arc is (child, parent, lag, first step, end step); within a step, children come first.
    """
    if not steps.any():
        # With no arc between rows, whole lines go at once.
        for child, parent, _, first, end in arcs:
            source, target = needed[child], needed[parent]
            for row in range(len(steps) * (first <= 0 < end)):
                target[row] |= source[row]
        return
    for row in range(needed.shape[1] - 1, -1, -1):
        step = steps[row]
        for arc in range(len(arcs)):
            if arcs[arc, 3] <= step < arcs[arc, 4] and needed[arcs[arc, 0], row]:
                needed[arcs[arc, 1], row - arcs[arc, 2]] = True
