"""A variable that is a function of its parents."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pgm.errors import ModelError, UnknownNameError
from pgm.families.table import Table
from pgm.graph.factors import Factor, conditional
from pgm.graph.parameters import Parameter
from pgm.graph.variables import Discrete

_MAX_ENTRIES = 1 << 24


def deterministic(
    child: Discrete, function: Callable[..., Any], parents: Iterable[Discrete]
) -> Factor:
    """The conditional that gives `child` the state `function(*parents' states)`. It is not learned.

    The function is called once for each joint state. Where all of a parent's states spell numbers
    or booleans, it gets those; otherwise it gets their names.
    """
    parents = [parents] if isinstance(parents, Discrete) else list(parents)
    for variable in child, *parents:
        if not isinstance(variable, Discrete):
            raise ModelError(
                f"A deterministic node and its parents are discrete, unlike {variable!r}."
            )
    shape = [variable.size for variable in (*parents, child)]
    if math.prod(shape) > _MAX_ENTRIES:
        raise ModelError(
            f"The table of {child.name!r} would have {math.prod(shape):,} entries, over the limit "
            f"of {_MAX_ENTRIES:,}. Compute it in stages, through nodes of fewer parents."
        )
    table = np.zeros((math.prod(shape[:-1]), child.size))
    for row, states in enumerate(itertools.product(*(parent.values for parent in parents))):
        result = function(*states)
        try:
            table[row, child.index(result)] = 1.0
        except UnknownNameError as error:
            given = ", ".join(f"{p.name}={s!r}" for p, s in zip(parents, states, strict=True))
            raise ModelError(f"For {given}, the function gives {result!r}, but {error}") from None
    return conditional(child, Table(Parameter(table.reshape(shape), frozen=True)), switch=parents)
