"""Small networks, and a reading of their distribution that shares no code with the writers."""

import warnings

import numpy as np
from hypothesis import strategies as st

import pgm

NETWORK_FORMATS = ("bif", "net", "xmlbif", "xdsl")

AWKWARD = [
    *("=1+1", "<b>", "a b", "a_b", "A_B", " edge ", "Größe", "天气", "2", "01", "0.5", "-1", "NA"),
    *('say "hi"', "it's", "back\\slash", "50%", "a;b", "{x}", "(0, 5]", "a|b", "x // y", "/*", "*"),
    *("R&D", "]]>", "line\nbreak", "tab\t", "\x00", "table", "stable1", "variable", "probability"),
    *("node", "end node", "data", "net", "normal", "x", "x_2", "a:b", "%41", "e5", "data=1"),
]
# All that UTF-8 can encode, which by default Hypothesis takes a second to list.
_ANY_TEXT = st.text(st.characters(exclude_categories=["Cs"]), min_size=1)
_TEXT = st.one_of(st.sampled_from(AWKWARD), st.sampled_from(AWKWARD), _ANY_TEXT)


def quietly(action, *arguments):
    with warnings.catch_warnings(action="ignore", category=pgm.PgmWarning):
        return action(*arguments)


def copied(model, path):
    quietly(pgm.write, model, path)
    return pgm.read(path)


def read_text(folder, name, text):
    path = folder / name
    path.write_text(text, encoding="utf-8")
    return pgm.read(path)


def joint(model):
    """The product of a small discrete model's factors, with an axis for each variable."""
    operands = []
    for number, size in enumerate(model.variables.sizes):
        operands += [np.ones(size), [number]]
    for factor, copy, scope, _ in model.graph.instances():
        tables = np.exp(model.log_table(factor))
        operands += [tables[copy % len(tables)], list(scope)]
    return np.einsum(*operands, list(range(len(model.variables))))


@st.composite
def awkward_networks(draw, min_states=1):
    """Networks in no topological order, with awkward names and labels, and with positions."""
    names = draw(st.lists(_TEXT, min_size=1, max_size=5, unique=True))
    states = st.lists(_TEXT, min_size=min_states, max_size=3, unique=True)
    variables = [pgm.Discrete(name, draw(states)) for name in names]
    rng = np.random.default_rng(draw(st.integers(0, 1 << 30)))
    factors = []
    for number, child in enumerate(variables):
        parents = [variables[p] for p in rng.permutation(number)[: rng.integers(4)]]
        table = rng.dirichlet(np.full(child.size, 0.3), [parent.size for parent in parents])
        factors.append(pgm.conditional(child, pgm.Table(table), switch=parents))
    labels = {name: label for name in names if (label := draw(st.just(name) | _TEXT)) != name}
    positions = {name: tuple((rng.integers(-900, 900, 2) / 4).tolist()) for name in names[1:]}
    order = draw(st.permutations(variables))
    graph = pgm.Graph(factors, variables=order, name="n", labels=labels, positions=positions)
    return pgm.Model(graph)


def hybrid_model():
    a, b = pgm.Discrete("a", ["u", "v"]), pgm.Discrete("b", ["p", "q", "r"])
    x, y, w = pgm.Real("x 1"), pgm.Real("y"), pgm.Real("w")
    on_x = pgm.LinearGaussian(1.0, [[-0.5, 2.0, 3.0]], 0.25)
    on_both = pgm.LinearGaussian(-1e-7, [[4.0, -1.5]], 2.0)
    factors = [
        pgm.conditional(a, pgm.Table([0.3, 0.7])),
        pgm.conditional(b, pgm.Table([0.2, 0.3, 0.5])),
        pgm.conditional(x, pgm.LinearGaussian([0.0, 2.0], covariance=[1.0, 0.5]), switch=[a]),
        pgm.conditional(w, pgm.LinearGaussian(0.5, covariance=3.0)),
        pgm.conditional(y, on_x, inputs=[x, b], when={a: "u"}),
        pgm.conditional(y, on_both, inputs=[w, x], when={a: "v"}),
    ]
    return pgm.Model(pgm.Graph(factors))


def intricate_model():
    """Plates, lags, every kind of start, `when`, ties, frozen entries, priors and labels."""
    z, regime = pgm.Discrete("z", ["lo", "hi"]), pgm.Discrete("regime", 2, constant=True)
    level, u = pgm.Real("level"), pgm.Input("u", columns=("heat", "load"))
    y, hits = pgm.Real("y", 2), pgm.Count("hits")
    units = pgm.Plate(pgm.Discrete("unit", 2), (2, 2))
    transition = pgm.Parameter([[0.9, 0.1], [1 / 3, 2 / 3]], prior=pgm.Dirichlet(2.0))
    flat = pgm.Normal(0.0, [[np.inf, 1.0], [2.0, 3.0]])
    gains = pgm.Parameter([[0.5, 0], [0.5, -0.0]], by=[], index=[[0, -1], [0, -1]], prior=flat)
    means = pgm.Parameter([[0.1, 0.2], [1e-300, 4]], frozen=[[True, False], [False, False]])
    noise = pgm.Parameter([1.0, 2.0], by=[])
    rate = pgm.Parameter(2.5, key="rate")
    factors = [
        pgm.conditional(regime, pgm.Table([0.5, 0.5])),
        pgm.conditional(z, pgm.Table(transition), switch=[z.prev]),
        pgm.conditional(level, pgm.LinearGaussian(0, 1, 0.1), inputs=[level.lagged(2)]),
        pgm.conditional(
            y, pgm.LinearGaussian(means, gains, noise, structure="diag"), switch=[z], inputs=[u]
        ),
        pgm.conditional(hits, pgm.Poisson(rate), when={regime: "0"}),
        pgm.conditional(hits, pgm.Poisson(rate), when={regime: "1", z: "lo"}),
        pgm.conditional(hits, pgm.Poisson(7.0), when={regime: "1", z: "hi"}),
        pgm.potential([units[0], units[1]], [[2.0, 1.0], [1.0, 2.0]]),
        pgm.potential([units[...].prev, units], pgm.LogLinear([[0, -np.inf], [0, 1]]), shared=True),
        pgm.potential([units[1, 1], z], [[1.0, 3.0], [2.0, 5.0]]),
    ]
    graph = pgm.Graph(
        factors,
        initial=[pgm.stationary(z), pgm.diffuse(level)],
        name="Intricate <1>",
        labels={"z": "Größe"},
        positions={"z": (1.5, -2.0)},
    )
    return pgm.Model(graph, {"rate": np.nextafter(2.5, 3)})
