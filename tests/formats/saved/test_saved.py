"""The saved format keeps every model and graph to the bit."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import pgm
from formats_support import copied, hybrid_model, intricate_model, read_text
from pgm.families.priors import InverseGamma
from pgm.formats.saved import classes

VERSION_1 = Path(__file__).with_name("version_1.pgm")


def bits(array):
    return None if array is None else (array.shape, array.tobytes())


def settings(family):
    given = family.settings().items()
    return {k: (type(v), settings(v)) if isinstance(v, pgm.Family) else repr(v) for k, v in given}


def contents(saved):
    """Everything that defines a graph or model, in a form that compares exactly."""
    graph = saved.graph if isinstance(saved, pgm.Model) else saved
    return {
        "type": type(saved),
        "about": (graph.name, graph.labels, graph.positions, graph.variables.groups),
        "timing": (graph.spans, graph.derived, [getattr(s, "rule", None) for s in graph.initial]),
        "scopes": list(graph.instances()),
        "factors": [
            (type(f.family), settings(f.family), f.name, len(f.switches), f.when, f.shared)
            for f in graph.factors
        ],
        "bindings": [{n: (b.key, bits(b.rows)) for n, b in bs.items()} for bs in graph.bindings],
        "blocks": {
            key: (bits(b.value), bits(b.frozen), bits(b.index), repr(b.prior))
            for key, b in graph.blocks.items()
        },
        "values": {key: bits(v) for key, v in getattr(saved, "parameters", {}).items()},
    }


def every_family():
    x, a, b = pgm.Input("x", 2), pgm.Discrete("a", 2), pgm.Discrete("b", 3)
    variances = pgm.Parameter(prior=InverseGamma(2.0, 1.0))
    covariance = pgm.Parameter(prior=pgm.InverseWishart(4.0, np.eye(2)))
    perceptron = pgm.MLP((3, 2), activation="relu", center=[0.1, 0.2], scale=[1, 1 / 3])
    factors = [
        pgm.conditional(a, pgm.Bernoulli(pgm.Parameter(prior=pgm.Beta(2, 3)))),
        pgm.conditional(b, pgm.Softmax(baseline=False), inputs=[x, a]),
        pgm.conditional(pgm.Discrete("c", 2), pgm.NoisyOr(), inputs=[a]),
        pgm.conditional(pgm.Discrete("d", 3), pgm.Table(pgm.Parameter(zeros=[1, 0, 0]))),
        pgm.conditional(pgm.Count("e"), pgm.Poisson(pgm.Parameter(prior=pgm.Gamma(2, 1)))),
        pgm.conditional(pgm.Count("f"), pgm.GLM("poisson"), inputs=[x]),
        pgm.conditional(pgm.Real("g"), perceptron, inputs=[x]),
        pgm.conditional(pgm.Real("h", 2), pgm.LinearGaussian(covariance=covariance)),
        pgm.conditional(pgm.Real("i"), pgm.LinearGaussian(covariance=variances, structure="diag")),
        pgm.potential([a, b], pgm.LogLinear(features=np.arange(12).reshape(2, 3, 2) / 7)),
        pgm.potential([a]),
    ]
    return pgm.Graph(factors)


def intervened():
    n, y = pgm.Count("n"), pgm.Real("y")
    factors = [
        pgm.conditional(n, pgm.Poisson(2.0)),
        pgm.conditional(y, pgm.GLM(bias=1.0, weights=0.5, dispersion=1.0), inputs=[n]),
    ]
    return pgm.queries.do(pgm.Model(pgm.Graph(factors)), {"n": 3})


def large_plate():
    spins = pgm.Plate(pgm.Discrete("s", 2), 1500)
    weights = np.random.default_rng(0).random((1499, 2, 2))
    factors = [pgm.potential([spins[:-1], spins[1:]], weights), pgm.potential([spins], [1, 2])]
    return pgm.Model(pgm.Graph(factors))


@pytest.mark.parametrize(
    "build",
    [
        intricate_model,
        hybrid_model,
        every_family,
        large_plate,
        intervened,
        lambda: intricate_model().graph,
        lambda: intricate_model().to_graph().renamed({}, prefix="m."),
        lambda: pgm.read("asia").unroll(2),
    ],
)
def test_everything_survives(tmp_path, build):
    original = build()
    assert contents(copied(original, tmp_path / "m.pgm")) == contents(original)


def test_every_public_family_and_prior_is_built_in():
    stub = Path(pgm.__file__).with_suffix(".pyi").read_text()
    public = [getattr(pgm, name) for name in re.findall(r"from \.families\S* import (\w+)", stub)]
    kinds = {kind for kind in public if isinstance(kind, type)}
    assert {pgm.Table, pgm.Dirichlet} <= kinds
    assert kinds - set(classes._BUILT_IN.values()) == {pgm.NonlinearGaussian}


def test_a_family_that_holds_a_function_is_refused(tmp_path):
    family, x = pgm.NonlinearGaussian(np.tanh, 1.0), pgm.Input("x")
    model = pgm.Model(pgm.Graph([pgm.conditional(pgm.Real("y"), family, inputs=[x])]))
    with pytest.raises(pgm.PgmError, match="NonlinearGaussian"):
        pgm.write(model, tmp_path / "m.pgm")
    assert not list(tmp_path.iterdir())


def test_an_array_changed_after_building_does_not_reach_the_file(tmp_path):
    row = np.array([0.25, 0.75])
    graph = pgm.Graph([pgm.conditional(pgm.Discrete("a", 2), pgm.Table(row))])
    row[:] = 0.5
    assert copied(graph, tmp_path / "m.pgm").blocks["a.probabilities"].value[0] == 0.25


def test_version_1_still_loads():
    assert contents(pgm.read(VERSION_1)) == contents(intricate_model())


def test_a_newer_version_is_refused(tmp_path):
    with pytest.raises(pgm.FormatError, match=r"version 2.*upgrade"):
        read_text(tmp_path, "m.pgm", '{"format": "pgm", "version": 2, "new": []}')


def test_reformatted_json_loads_and_faults_keep_their_line(tmp_path):
    text = json.dumps(json.loads(VERSION_1.read_text()), indent=1, sort_keys=True)
    assert contents(read_text(tmp_path, "m.json", text)) == contents(intricate_model())
    lines = VERSION_1.read_text().splitlines()
    line = next(n for n, text in enumerate(lines, 1) if '"Poisson"' in text)
    with pytest.raises(pgm.FormatError, match=f"line {line}: No family is registered as 'os.sys"):
        read_text(tmp_path, "m.pgm", "\n".join(lines).replace("Poisson", "os.system"))


def test_users_families_and_priors_register_by_name(tmp_path):
    class Laplace(pgm.Family):
        def __init__(self, centre, bounds=(0, np.inf)):
            super().__init__(centre=centre)
            self.bounds = bounds

        def shapes(self, signature):
            return {"centre": pgm.Shape((1,))}

    @pgm.register_family
    @dataclass(frozen=True, eq=False, repr=False)
    class Lasso(pgm.Prior):
        strength: float

    def graph(family):
        return pgm.Graph([pgm.conditional(pgm.Real("y"), family)])

    model = pgm.Model(graph(Laplace(pgm.Parameter(0.1, prior=Lasso(2.0)), (-1, np.inf))))
    with pytest.raises(pgm.FormatError, match=r"register_family\(Laplace\)"):
        pgm.write(model, tmp_path / "m.pgm")
    pgm.register_family(Laplace, "tests.Laplace")
    assert contents(copied(model, tmp_path / "m.pgm")) == contents(model)
    with pytest.raises(pgm.FormatError, match="settings of Laplace"):
        pgm.write(graph(Laplace(0.0, bounds=print)), tmp_path / "m.pgm")
    with pytest.raises(pgm.ModelError, match="built-in"):
        pgm.register_family(Laplace, "Table")


@pytest.mark.parametrize("key", ["name", "labels", "positions", "kind"])
def test_a_damaged_member_is_reported_at_its_own_line(tmp_path, key):
    text = json.dumps(json.loads(VERSION_1.read_text()) | {key: 7}, indent=1)
    line = next(n for n, row in enumerate(text.splitlines(), 1) if row.startswith(f' "{key}"'))
    with pytest.raises(pgm.FormatError, match=f"line {line}: The saved model is damaged"):
        read_text(tmp_path, "m.pgm", text)


def test_an_unknown_kind_of_variable_is_named(tmp_path):
    with pytest.raises(pgm.FormatError, match="'Discrete' is missing or unknown"):
        read_text(tmp_path, "m.pgm", VERSION_1.read_text().replace('"discrete"', '"Discrete"'))
