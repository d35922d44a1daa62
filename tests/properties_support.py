"""Strategies and assertions for the engines' property tests."""

from itertools import combinations

import numpy as np
from hypothesis import strategies as st
from scipy.stats import binom

import pgm
from pgm.strategies import data_with_gaps, models_of, slice_graphs


def some_names(model, real=False):
    """A tuple of up to three variables of one kind; empty if the model has none."""
    names = [v.name for v in model.variables if isinstance(v, pgm.Discrete) != real]
    if not names:
        return st.just(())
    return st.lists(st.sampled_from(names), min_size=1, max_size=3, unique=True).map(tuple)


@st.composite
def plated_networks(draw):
    """Plates, shared and tied blocks, guarded factors, regressors and potentials, mixed."""
    gate = pgm.Discrete("gate", draw(st.integers(2, 3)))
    units = pgm.Plate(pgm.Discrete("s", draw(st.integers(2, 3))), draw(st.integers(2, 4)))
    leaf = pgm.Discrete("leaf", 2)
    table = pgm.Table(pgm.Parameter(by=draw(st.sampled_from([None, []]))))
    factors = [
        pgm.conditional(gate, pgm.Table()),
        pgm.conditional(units, table, switch=[gate], shared=draw(st.booleans())),
        pgm.conditional(leaf, pgm.Table(), switch=[units[0]], when={gate: "0"}),
        pgm.conditional(leaf, pgm.Softmax(), inputs=[units[-1]], when={gate: gate.states[1:]}),
    ]
    if draw(st.booleans()):
        factors.append(pgm.potential([units[:-1], units[1:]], shared=draw(st.booleans())))
    return draw(models_of(pgm.Graph(factors), zeros=True))


@st.composite
def sequences(draw, count=1, real=True, extreme=True, constants_hidden=False):
    """A slice graph that has exact inference, up to `count` sequences of it, and their lengths."""
    kinds = ["discrete", "gaussian", "states hidden", "states seen"] if real else ["discrete"]
    kind = draw(st.sampled_from(kinds))
    most = {"discrete": (3, 0), "gaussian": (0, 3)}.get(kind, (2, 2))
    model = draw(slice_graphs(max_discrete=most[0], max_real=most[1], extreme=extreme))
    letter = {"states hidden": "y", "states seen": "x"}.get(kind)
    frames = data_with_gaps(
        model,
        max_rows=3 if kind == "discrete" else 4,
        observed=[name for name in model.variables.names if name[0] == letter],
        hidden=[
            v.name for v in model.variables if v.constant and constants_hidden and letter != "x"
        ],
    )
    parts = draw(st.lists(frames, min_size=1, max_size=count))
    frame = {name: [cell for part in parts for cell in part[name]] for name in parts[0]}
    return model, frame, [len(next(iter(part.values()))) for part in parts]


def first_rows(frame, rows):
    return {name: column[:rows] for name, column in frame.items()}


def assert_frequencies(model, draws, posterior):
    """Independent draws must match a posterior in each variable and each discrete pair."""
    discrete = [v for v in model.variables if isinstance(v, pgm.Discrete)]
    rows = len(next(iter(draws.values())))
    hot = {v: (np.asarray(draws[v.name])[:, None] == np.array(v.states)) * 1 for v in discrete}
    counts = {v.name: hot[v].sum(axis=0) for v in discrete}
    counts |= {(a.name, b.name): hot[a].T @ hot[b] for a, b in combinations(discrete, 2)}
    for key, count in counts.items():
        chances = np.asarray(posterior[key]).clip(0, 1)
        tails = np.minimum(binom.cdf(count, rows, chances), binom.sf(count - 1, rows, chances))
        assert tails.min() > 1e-10, key
    for variable in set(model.variables) - set(discrete):
        belief = posterior[variable.name]
        centred = np.reshape(draws[variable.name], (rows, -1)) - belief.mean
        for errors in (centred, centred**2 - belief.variance):
            spread = np.maximum(errors.std(axis=0), belief.variance + belief.sd)
            assert (np.abs(errors.mean(axis=0)) <= 7 * spread / np.sqrt(rows) + 1e-7).all(), (
                variable
            )


@st.composite
def rich_slices(draw):
    """Plates, stationary starts, guarded families, inputs and potentials over time, mixed."""
    z, units = pgm.Discrete("z", 2), pgm.Plate(pgm.Discrete("s", 2), 2)
    u, y, n = pgm.Input("u"), pgm.Real("y", 2), pgm.Count("n")
    start = draw(st.sampled_from([pgm.conditional(z, pgm.Table()), pgm.stationary(z)]))
    factors = [
        pgm.conditional(z, pgm.Table(), switch=[z.prev]),
        pgm.conditional(
            units, pgm.Table(), switch=[units[::-1].prev, z], shared=draw(st.booleans())
        ),
    ]
    initial = [start, pgm.conditional(units, pgm.Table())]
    if draw(st.booleans()):
        factors.append(pgm.potential([z.lagged(2), units[0]]))
    if draw(st.booleans()):
        factors.append(pgm.potential([z], pgm.LogLinear(), inputs=[u]))
    if draw(st.booleans()):
        factors.append(pgm.conditional(n, pgm.Poisson(), switch=[units[1].prev]))
        initial.append(pgm.conditional(n, pgm.Poisson()))
    if draw(st.booleans()):
        factors.append(pgm.conditional(y, pgm.LinearGaussian(), inputs=[u], when={z: "0"}))
        factors.append(pgm.conditional(y, pgm.LinearGaussian(), switch=[units[0]], when={z: "1"}))
    return draw(models_of(pgm.Graph(factors, initial=initial)))
