"""Boltzmann machines and their relatives, as graphs of log-linear potentials."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pgm

_CODINGS = {"binary": (0, 1), "spin": (-1, 1)}


def boltzmann_machine(
    weights: int | ArrayLike,
    biases: ArrayLike | None = None,
    *,
    links: ArrayLike | None = None,
    coding: str = "binary",
    temperature: float = 1.0,
    name: str = "s",
) -> pgm.Graph:
    """p(s) ∝ exp((sum over links of w[i, j] s[i] s[j] + sum of b[i] s[i]) / temperature).

    The units are the plate `s`. Those that the data leave out are hidden. The parameter keys are
    `s.weights`, one for each link, and `s.biases`.

    Args:
        weights: A symmetric (units, units) matrix with a zero diagonal, or a number of units whose
            parameters are to be learned.
        biases: (units,). With given weights the default is zero.
        links: (links, 2) pairs of units. The default is the non-zero weights, or else all pairs.
        coding: "binary" for the states 0 and 1, or "spin" for -1 and 1.
        temperature: Divides the energy.
        name: The name of the plate.
    """
    matrix = None if isinstance(weights, Integral) else checked_weights(weights)
    count = int(weights) if isinstance(weights, Integral) else len(np.asarray(matrix))
    units = _units(name, count, coding)
    if links is None:
        pairs = np.argwhere(np.triu(np.ones((count, count)) if matrix is None else matrix, 1))
    else:
        pairs = _checked_links(links, count, matrix)
    first, second = pairs.T
    if matrix is not None and biases is None:
        biases = np.zeros(count)
    factors = [_term([units], biases, f"{name}.biases", coding, temperature)]
    if len(pairs):
        values = None if matrix is None else matrix[first, second]
        ends = [units[first], units[second]]
        factors.append(_term(ends, values, f"{name}.weights", coding, temperature))
    return pgm.Graph(factors)


def restricted_boltzmann_machine(
    visible: int,
    hidden: int,
    *,
    weights: ArrayLike | None = None,
    visible_biases: ArrayLike | None = None,
    hidden_biases: ArrayLike | None = None,
    coding: str = "binary",
    temperature: float = 1.0,
) -> pgm.Graph:
    """A machine whose links join each unit of the plate `v` to each of the plate `h`.

    `weights` is (visible, hidden). The keys are `v,h.weights`, `v.biases` and `h.biases`.
    """
    v, h = _units("v", visible, coding), _units("h", hidden, coding)
    if weights is not None:
        if np.shape(weights) != (visible, hidden):
            raise pgm.ModelError(
                f"`weights` has shape {np.shape(weights)}, but needs {(visible, hidden)}."
            )
        weights = np.ravel(weights)
        visible_biases = 0.0 if visible_biases is None else visible_biases
        hidden_biases = 0.0 if hidden_biases is None else hidden_biases
    rows, columns = np.indices((visible, hidden))
    return pgm.Graph(
        [
            _term([v], visible_biases, "v.biases", coding, temperature),
            _term([h], hidden_biases, "h.biases", coding, temperature),
            _term([v[rows], h[columns]], weights, "v,h.weights", coding, temperature),
        ]
    )


def ising_grid(
    shape: int | tuple[int, ...],
    coupling: float | None = None,
    field: ArrayLike | None = 0.0,
    *,
    periodic: bool = False,
    temperature: float = 1.0,
) -> pgm.Graph:
    """Spins `s` on a lattice: p(s) ∝ exp((coupling * sum of s[i] s[j] + field · s) / temperature).

    One number for `shape` gives a square. `field` is one number, or one for each site. None leaves
    a parameter to be learned. The keys are `s.coupling` and `s.field`.
    """
    spins = _units("s", _lattice(shape), "spin")
    uniform = field is None or np.ndim(field) == 0
    values = field if field is None or uniform else np.ravel(field)
    factors = [_term([spins], values, "s.field", "spin", temperature, shared=uniform)]
    if ends := _neighbours(spins, periodic):
        factors.append(_term(ends, coupling, "s.coupling", "spin", temperature, shared=True))
    return pgm.Graph(factors)


def potts_grid(
    shape: int | tuple[int, ...],
    states: int,
    coupling: float | None = None,
    field: ArrayLike | None = 0.0,
    *,
    periodic: bool = False,
    temperature: float = 1.0,
) -> pgm.Graph:
    """Labels `s` on a lattice, where equal neighbours gain `coupling / temperature`.

    `field` is a log weight for each state, (states,), or for each site too, (*shape, states). The
    rest is as in `ising_grid`.
    """
    sites = pgm.Plate(pgm.Discrete("s", states), _lattice(shape))
    equal = np.eye(states) / _checked_temperature(temperature)
    uniform = field is None or np.ndim(field) < 2
    values = field if field is None or uniform else np.reshape(field, (-1, np.shape(field)[-1]))
    family = pgm.LogLinear(pgm.Parameter(values, key="s.field"), features=equal)
    factors = [pgm.potential([sites], family, shared=uniform)]
    if ends := _neighbours(sites, periodic):
        family = pgm.LogLinear(pgm.Parameter(coupling, key="s.coupling"), features=equal[..., None])
        factors.append(pgm.potential(ends, family, shared=True))
    return pgm.Graph(factors)


def boltzmann_chain(
    states: int,
    symbols: int,
    *,
    start: ArrayLike | None = None,
    transitions: ArrayLike | None = None,
    emissions: ArrayLike | None = None,
) -> pgm.Graph:
    """The undirected twin of an HMM: a slice with hidden `z` and visible `y`.

    `start` (states,), `transitions` (states, states) and `emissions` (states, symbols) are log
    weights, in which minus infinity is a hard constraint. They need not be normalized.
    """
    z, y = pgm.Discrete("z", states), pgm.Discrete("y", symbols)
    return pgm.Graph(
        [
            pgm.potential([z.prev, z], pgm.LogLinear(transitions)),
            pgm.potential([z, y], pgm.LogLinear(emissions)),
        ],
        initial=[pgm.potential([z], pgm.LogLinear(start))],
    )


def checked_weights(weights: Any) -> NDArray[np.float64]:
    """A square, finite, symmetric matrix with a zero diagonal."""
    try:
        matrix = np.array(weights, dtype=np.float64)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1] or not np.isfinite(matrix).all():
        raise pgm.ModelError("`weights` must be a square matrix of finite numbers, or a count.")
    lopsided = np.argwhere(~np.isclose(matrix, matrix.T, rtol=1e-9, atol=1e-12))
    if len(lopsided):
        i, j = lopsided[0]
        raise pgm.ModelError(
            f"`weights` must be symmetric, but [{i}, {j}] is {matrix[i, j]:g} and [{j}, {i}] is "
            f"{matrix[j, i]:g}. Pass (W + W.T) / 2, or use a directed sigmoid_belief_net."
        )
    for unit in np.flatnonzero(np.diag(matrix))[:1]:
        raise pgm.ModelError(
            f"`weights` links unit {unit} to itself. Zero the diagonal, and use `biases`."
        )
    return matrix


def _checked_links(
    links: ArrayLike, count: int, matrix: NDArray[np.float64] | None
) -> NDArray[np.int64]:
    pairs = np.asarray(list(links))  # type: ignore[arg-type]
    pairs = pairs if pairs.size else np.empty((0, 2), dtype=np.int64)
    well_formed = pairs.ndim == 2 and pairs.shape[1] == 2 and pairs.dtype.kind in "iu"
    if not well_formed or ((pairs < 0) | (pairs >= count)).any():
        raise pgm.ModelError(f"`links` must list pairs of unit numbers from 0 to {count - 1}.")
    if len(np.unique(np.sort(pairs), axis=0)) < len(pairs):
        raise pgm.ModelError("`links` lists a pair twice. A link has no direction; list it once.")
    if matrix is not None and np.count_nonzero(matrix) > 2 * np.count_nonzero(matrix[*pairs.T]):
        raise pgm.ModelError("`weights` is not zero outside `links`. Correct one of them.")
    return pairs


def _checked_temperature(temperature: float) -> float:
    if not isinstance(temperature, Real) or not 0 < temperature < np.inf:
        raise pgm.ModelError(
            f"A model's `temperature` must be above zero, not {temperature!r}. For the limit at "
            "zero, use pgm.Gibbs(model, temperature=0)."
        )
    return temperature


def _units(name: str, shape: int | tuple[int, ...], coding: str) -> pgm.Plate:
    if coding not in _CODINGS:
        raise pgm.ModelError(f"`coding` is 'binary' (0, 1) or 'spin' (-1, 1), not {coding!r}.")
    return pgm.Plate(pgm.Discrete(name, _CODINGS[coding]), shape)


def _term(
    ends: list[Any],
    values: ArrayLike | None,
    key: str,
    coding: str,
    temperature: float,
    shared: bool = False,
) -> pgm.Factor:
    """Potentials whose one feature is the product of their units' values."""
    levels = np.array(_CODINGS[coding], dtype=np.float64)
    product = levels if len(ends) == 1 else np.outer(levels, levels)
    features = product[..., None] / _checked_temperature(temperature)
    family = pgm.LogLinear(pgm.Parameter(values, key=key), features=features)
    return pgm.potential(ends, family, shared=shared)


def _lattice(shape: int | tuple[int, ...]) -> tuple[int, ...]:
    return tuple(np.broadcast_to(shape, 2).tolist() if np.ndim(shape) == 0 else np.ravel(shape))


def _neighbours(sites: pgm.Plate, periodic: bool) -> list[Any]:
    """The two ends of every link of a lattice; empty if it has none."""
    numbers = np.arange(len(sites)).reshape(sites.shape)
    pairs = []
    for axis, length in enumerate(numbers.shape):
        starts = np.arange(length if periodic and length > 2 else length - 1)
        pairs.append([numbers.take(at % length, axis).ravel() for at in (starts, starts + 1)])
    ends = np.concatenate(pairs, axis=1)
    return [sites[np.unravel_index(end, numbers.shape)] for end in ends] if ends.size else []
