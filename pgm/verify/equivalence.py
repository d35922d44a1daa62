"""Decides whether two models give the same distribution."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from pgm.arguments import generator
from pgm.arrays import Seed
from pgm.errors import DataError, ModelError, UnsupportedError
from pgm.graph.model import Model
from pgm.plan.budget import parse_size
from pgm.verify.alignment import Names, States, align
from pgm.verify.budget import Budget
from pgm.verify.chains.lengths import Chains
from pgm.verify.groups import on_table
from pgm.verify.lags import with_copies
from pgm.verify.plain.methods import decide
from pgm.verify.report import Report


def equivalent(
    a: Model,
    b: Model,
    *,
    over: Iterable[str] | None = None,
    given: Iterable[str] = (),
    names: Names | None = None,
    states: States | None = None,
    steps: int | None = None,
    table: Any = None,
    tol: float = 1e-9,
    max_memory: int | str | None = None,
    samples: int = 10_000,
    rng: Seed = 0,
) -> Report:
    """Whether two models give the same distribution to the variables that they share.

    Other variables are summed out, and potentials are normalized. The report is true only if
    equivalence is proved. A name may be that of a plate, or of a slice's variable at every step.

    Args:
        a: The first model. Every other argument uses its names.
        b: The second model.
        over: The variables to compare, instead of all that are shared.
        given: Variables to condition on, wherever both models allow their values. Inputs always
            are.
        names: Names in `b` by name in `a`, where they differ. A tuple of variables may map to one
            that lists their joint states in row-major order, or stacks their real entries. They
            may be earlier values, such as `z.prev` or "z.prev".
        states: By variable, states in `b` by state in `a`, where their names differ.
        steps: How many steps of a slice graph to compare; `z` becomes `z[0]`, `z[1]`, .... By
            default, every length. A plain model with a slice's names is repeated at each step.
        table: For models with `per`, a frame on whose groups to compare them. `z` becomes `z[0]`,
            `z[1]`, ..., by row or by sorted label. The frame's other values do not count.
        tol: The largest |log p_a - log p_b| that counts as equal; over every length, for each
            step. For Gaussians it bounds the difference between whitened moments.
        max_memory: Bytes, or a size such as "8GB". By default, a share of what is free.
        samples: How many assignments to try if no proof fits.
        rng: Seeds those.

    Raises:
        ModelError: If the models share no variable, or one has different states in each.
    """
    for position, model in (("first", a), ("second", b)):
        if not isinstance(model, Model):
            raise ModelError(
                f"The {position} argument is a {type(model).__name__}, not a pgm.Model. Use "
                "pgm.Model(graph), pgm.read(path), or an estimator's model_."
            )
        if model.graph.views and table is None:
            raise UnsupportedError(
                f"The {position} model has variables with `per`, so its distribution depends on a "
                "table's groups. Pass a small one as `table`."
            )
    if not isinstance(tol, Real) or not 0 <= tol < math.inf:
        raise DataError(f"`tol` is a finite number from 0 up, not {tol!r}.")
    if not isinstance(samples, int | np.integer) or samples < 2:
        raise DataError(f"`samples` is a whole number of at least 2, not {samples!r}.")
    if not isinstance(names, Mapping | None):
        raise DataError(f"`names` is a dict such as {{'z': 'state'}}, not {names!r}.")
    tables = states.values() if isinstance(states, Mapping) else [] if states is None else [None]
    if not all(isinstance(own, Mapping) for own in tables):
        raise DataError(f"`states` is a dict such as {{'z': {{'0': 'off'}}}}, not {states!r}.")
    if steps is not None and (not isinstance(steps, int | np.integer) or steps < 1):
        raise DataError(f"`steps` is a whole number of at least 1, not {steps!r}.")
    memory = None if max_memory is None else int(min(parse_size(max_memory), 2**62))
    budget = Budget(float(tol), memory, int(samples), generator(rng))
    if table is not None:
        a, b = on_table(
            a, b, table, None if over is None else _listed(over, {}) + _listed(given, {})
        )
    a, b, names, copies = with_copies(a, b, names or {})
    over, given = None if over is None else _listed(over, copies), _listed(given, copies)
    states = {n: own for name, own in (states or {}).items() for n in _listed(name, copies)}
    aligned = partial(align, a, b, over=over, given=given, names=names, states=states)
    if a.graph.is_slice or b.graph.is_slice:
        report = Chains(a, b, aligned, budget).compare(None if steps is None else int(steps))
    else:
        report = decide(aligned(), budget)
    return replace(report, tol=float(tol))


def assert_equivalent(a: Model, b: Model, **options: Any) -> Report:
    """Raise AssertionError, with the report, unless `equivalent(a, b, **options)` proves it."""
    __tracebackhide__ = True
    report = equivalent(a, b, **options)
    if not report:
        raise AssertionError(str(report))
    return report


def _listed(names: Any, copies: Mapping[str, list[str]]) -> list[Any]:
    """The names, each with the copies of its earlier values."""
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    return listed + [c for name in listed for c in copies.get(str(getattr(name, "name", name)), [])]
