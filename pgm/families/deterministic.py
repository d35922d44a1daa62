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
from pgm.graph.variables import Discrete, Plate

_MAX_ENTRIES = 1 << 24


def deterministic(
    child: Discrete | Plate, function: Callable[..., Any], parents: Iterable[Discrete | Plate]
) -> Factor:
    """The conditional that gives `child` the state `function(*parents' states)`. It is not learned.

    The function is called once for each joint state. Where all of a parent's states spell numbers
    or booleans, it gets those; otherwise it gets their names. A plate's members share it.
    """
    parents = [parents] if isinstance(parents, Discrete) else list(parents)
    *causes, effect = map(_discrete, (*parents, child))
    shape = [variable.size for variable in (*causes, effect)]
    if math.prod(shape) > _MAX_ENTRIES:
        raise ModelError(
            f"The table of {child.name!r} would have {math.prod(shape):,} entries, over the limit "
            f"of {_MAX_ENTRIES:,}. Compute it in stages, through nodes of fewer parents."
        )
    table = np.zeros((math.prod(shape[:-1]), effect.size))
    for row, states in enumerate(itertools.product(*(cause.values for cause in causes))):
        result = function(*states)
        try:
            table[row, effect.index(result)] = 1.0
        except UnknownNameError as error:
            given = ", ".join(f"{p.name}={s!r}" for p, s in zip(parents, states, strict=True))
            raise ModelError(f"For {given}, the function gives {result!r}, but {error}") from None
    family = Table(Parameter(table.reshape(shape), frozen=True))
    return conditional(child, family, switch=parents, shared=isinstance(child, Plate))


def _discrete(variable: Any) -> Discrete:
    own = variable.prototype if isinstance(variable, Plate) else variable
    if not isinstance(own, Discrete):
        raise ModelError(f"A deterministic node and its parents are discrete, unlike {variable!r}.")
    return own
