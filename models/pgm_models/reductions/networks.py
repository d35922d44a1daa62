"""Reductions of networks of discrete units."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

import pgm
from pgm.verify import directed_network as directed_network
from pgm.verify import moral_network as moral_network
from pgm.verify import pairwise_network as pairwise_network
from pgm_models.reductions.reading import checked_graph

#: A polynomial in binary units: the coefficient of each product, by its units' numbers.
Polynomial = dict[tuple[int, ...], float]

_MAX_ORDER = 8
_MAX_BLANKET_STATES = 1 << 20


def binary_boltzmann_machine(model: pgm.Model) -> pgm.Model:
    """A Boltzmann machine, log p = b's + s'Ws / 2 + constant, for a positive binary model.

    A unit's first state counts as 0 and its second as 1. The log of any such model is a
    polynomial in the units. Each term of degree three or more is supplied by one hidden unit,
    "hidden0", "hidden1", ..., which when summed out leaves exactly that term and lower ones.

    For degree k, that leaves log(1 + exp(w (sum of s - k + 1/2))), whose coefficient of degree k
    runs from 0 to infinity with w; flipping one unit gives the other sign. So the weights are
    finite and the result exact. A zero, a variable of three or more states, or a factor over more
    than eight is refused.
    """
    tables = pgm.verify.factor_tables(model)
    units: list[Any] = list(model.variables)
    for unit in units:
        if unit.size > 2:
            raise pgm.ModelError(
                f"{unit.name!r} has {unit.size} states, and no binary unit is exactly that. Use "
                "pairwise_network, which allows any number."
            )
    terms: Polynomial = defaultdict(float)
    for scope, table in tables:
        if not np.isfinite(table).all() or len(scope) > _MAX_ORDER:
            raise pgm.ModelError(
                f"The factor over {[unit.name for unit in scope]} has a zero, or more than "
                f"{_MAX_ORDER} variables, so finite weights cannot match it. Use pairwise_network."
            )
        _add(terms, list(map(model.variables.number, scope)), table)
    for degree in range(_MAX_ORDER, 2, -1):
        for members in [members for members in terms if len(members) == degree]:
            # Anything smaller is what rounding leaves of a term that is absent.
            if abs(terms[members]) > 1e-13:
                _supply(terms, members, len(units))
                name = f"hidden{len(units) - len(model.variables)}"
                while model.variables.find(name) is not None:
                    name += "'"
                units.append(pgm.Discrete(name, 2))
    factors = []
    for members, weight in terms.items():
        if len(members) in (1, 2):
            all_on = np.eye(2 ** len(members))[-1].reshape(*[2] * len(members), 1)
            family = pgm.LogLinear([weight], features=all_on)
            factors.append(pgm.potential([units[member] for member in members], family))
    return pgm.Model(pgm.Graph(factors, variables=[*model.variables.groups, *units]))


def _coefficients(table: NDArray[Any]) -> NDArray[Any]:
    """The polynomial that a table over binary units lists: its Moebius transform."""
    for axis in range(table.ndim):
        table = np.diff(table, axis=axis, prepend=0.0)
    return table


def _add(terms: Polynomial, members: Sequence[int], table: NDArray[Any]) -> None:
    for powers, coefficient in np.ndenumerate(_coefficients(table)):
        terms[tuple(sorted(m for m, on in zip(members, powers, strict=True) if on))] += coefficient


def _supply(terms: Polynomial, members: tuple[int, ...], hidden: int) -> None:
    """Replace one term by a hidden unit that is on when the members take one pattern.

    Summing it out leaves log(1 + exp(w (matches - degree + 1/2))), whose highest coefficient runs
    from 0 to infinity with w, and has the sign that the pattern gives it.
    """
    wanted, degree = terms[members], len(members)
    signs = np.array([math.copysign(1.0, wanted)] + [1.0] * (degree - 1))
    bias = 0.5 - (signs > 0).sum()
    drive = bias + np.tensordot(signs, np.indices([2] * degree), 1)

    def shortfall(weight: float) -> float:
        return float(_coefficients(np.logaddexp(0.0, weight * drive)).flat[-1] - wanted)

    weight = brentq(shortfall, 0.0, 2 * abs(wanted) + 20, xtol=1e-15)
    _add(terms, members, -np.logaddexp(0.0, weight * drive))
    terms[(hidden,)] += weight * bias
    for member, sign in zip(members, signs.tolist(), strict=True):
        terms[member, hidden] += weight * sign


def gibbs_update(model: pgm.Model, temperature: float = 1.0) -> pgm.Model:
    """One Gibbs sweep over the variables in order, as the transition of a slice graph.

    Each variable is drawn with probability proportional to p^(1 / temperature), given the new
    values of those before it and the old values of the rest. The first step is uniform.

    A spin with local field h so turns on with probability sigmoid(2 h / temperature). Each update
    is listed as a table, so a unit may have up to 19 binary neighbours.
    """
    if not 0 <= temperature < math.inf:
        raise pgm.DataError(f"`temperature` is a finite number from 0 up, not {temperature!r}.")
    touching: dict[pgm.Variable, list[Any]] = defaultdict(list)
    for scope, table in pgm.verify.factor_tables(model):
        for variable in scope:
            touching[variable].append((scope, table))
    number = model.variables.number
    factors, initial = [], []
    for unit in model.variables:
        blanket = sorted({v for scope, _ in touching[unit] for v in scope} - {unit}, key=number)
        logs = _local_table([*blanket, unit], touching[unit])
        # Its own old value changes nothing, but holds the update back until the second step.
        parents = [unit.prev, *(v if number(v) < number(unit) else v.prev for v in blanket)]
        rows = np.broadcast_to(_tempered(logs, temperature), (logs.shape[-1], *logs.shape))
        factors.append(pgm.conditional(unit, pgm.Table(rows), switch=parents))
        initial.append(pgm.conditional(unit, pgm.Table(_tempered(np.zeros(len(rows)), 1.0))))
    return pgm.Model(pgm.Graph(factors, initial=initial, variables=model.variables.groups))


def hopfield_update(machine: pgm.Model) -> pgm.Model:
    """Hopfield's rule, the limit of `gibbs_update` as the temperature falls to zero.

    Each unit takes the state of lower energy, and a tie goes either way with equal probability.
    """
    return gibbs_update(machine, 0.0)


def _local_table(variables: list[Any], tables: list[Any]) -> NDArray[Any]:
    shape = [variable.size for variable in variables]
    if math.prod(shape) > _MAX_BLANKET_STATES:
        raise pgm.BudgetError(
            f"{variables[-1].name!r} has {len(variables) - 1} neighbours, too many to list its "
            "update as a table. Run it with pgm.Gibbs(model, temperature=...)."
        )
    grid = dict(zip(variables, np.indices(shape, sparse=True), strict=True))
    return sum((table[tuple(grid[v] for v in scope)] for scope, table in tables), np.zeros(shape))


def _tempered(logs: NDArray[Any], temperature: float) -> NDArray[Any]:
    """Rows proportional to exp(logs / temperature); uniform where no state is possible."""
    logs = np.where(np.isinf(logs).all(axis=-1, keepdims=True), 0.0, logs)
    gaps = logs - logs.max(axis=-1, keepdims=True)
    weights = np.exp(gaps / temperature) if temperature else gaps > -1e-12
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def belief_net_to_regressions(net: pgm.Model) -> pgm.Model:
    """A sigmoid belief net's units, given their parents, as one logistic regression each.

    The top layer's prior is dropped, which leaves those units as regressors. For a net of one
    layer of weights, the result equals it given the top layer.
    """
    graph = checked_graph(net, "a sigmoid belief net", is_slice=False)
    factors = []
    for instance in graph.instances():
        factor = graph.factors[instance.factor]
        *parents, unit = (graph.variables[number] for number in instance.variables)
        if factor.directed and not parents:
            continue
        is_linear = factor.family.has("log_odds") and not factor.switches
        form = factor.family.log_odds(net.sets(instance.factor)) if is_linear else None
        if form is None or unit.size != 2:
            raise pgm.ModelError(f"{factor.name} is not a binary logistic unit without switches.")
        copy = 0 if factor.shared else instance.copy
        on = [
            [state for at, state in enumerate(variable.states) if at != off]
            for variable, off in zip([*parents, unit], factor.off_states, strict=True)
            if isinstance(variable, pgm.Discrete)
        ]
        regression = pgm.GLM("bernoulli", bias=form[0][copy], weights=form[1][copy], on=on)
        factors.append(pgm.conditional(unit, regression, inputs=parents))
    return pgm.Model(pgm.Graph(factors, variables=graph.variables.groups))
