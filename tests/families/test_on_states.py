"""Names, and not their order, say which state is on."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit

import pgm
import pgm_models
from pgm_models.radial_basis import RadialBasis

YES_NO, NO_YES = ["yes", "no"], ["no", "yes"]
NETWORK = {"bias1": [0.1], "weights1": [[2.0, -1.0]], "bias2": [0.4], "weights2": [[1.5]]}
BASES = {"centers": [[0.8, 0.1]], "log_widths": [-0.5], "bias": [-1.0], "weights": [[3.0]]}
UNITS = {
    "noisy-or": pgm.NoisyOr([0.9, 0.3], 0.05),
    "softmax": pgm.Softmax([-1.0], [[2.0, 0.5]]),
    "cloglog": pgm.GLM("bernoulli", "cloglog", bias=[-1.0], weights=[[2.0, 0.5]]),
    "mlp": pgm.MLP(1, "bernoulli", **NETWORK),
    "rbf": RadialBasis(1, "bernoulli", **BASES),
}


def network(family, orders):
    a, b, c = map(pgm.Discrete, "abc", orders)
    causes = [pgm.conditional(a, pgm.Bernoulli(0.2)), pgm.conditional(b, pgm.Bernoulli(0.7))]
    return pgm.Model(pgm.Graph([*causes, pgm.conditional(c, family, inputs=[a, b])]))


def chance(model, name, state, **evidence):
    return pgm.JunctionTree(model).query(evidence)[name][state]


@pytest.mark.parametrize(
    "on, off", [YES_NO, (True, False), ("Present", "Absent"), ("ON", "OFF"), (1, 0), (1.0, 0.0)]
)
def test_names_decide(on, off):
    model = network(UNITS["noisy-or"], [(on, off), (off, on), (on, off)])
    assert chance(model, "a", str(on)) == approx(0.2)
    assert chance(model, "c", str(on), a=on, b=off) == approx(1 - 0.95 * 0.1)
    model = network(UNITS["softmax"], [(on, off)] * 3)
    assert chance(model, "c", str(on), a=on, b=off) == approx(expit(1))


@pytest.mark.parametrize("states", [(1, 2), ("present", "past"), ("high", "low")])
def test_otherwise_the_second_state_is_on(states):
    assert chance(network(UNITS["softmax"], [states] * 3), "a", str(states[1])) == approx(0.2)


def test_an_argument_overrides_the_names():
    family = pgm.NoisyOr([0.9, 0.3], 0.05, on={"a": "no", "c": "high"})
    model = network(family, [YES_NO, YES_NO, ["high", "low"]])
    assert chance(model, "c", "high", a="no", b="no") == approx(1 - 0.95 * 0.1)
    assert pgm.verify.equivalent(model, eval(repr(model)))
    for on in ("maybe", {"d": "yes"}, ["yes"], {"a": YES_NO}):
        with pytest.raises(pgm.PgmError):
            network(pgm.NoisyOr(on=on), [YES_NO] * 3)
    with pytest.raises(pgm.ModelError, match="first state"):
        pgm.conditional(pgm.Real("y"), pgm.GLM(on={"a": "yes"}), inputs=[pgm.Discrete("a", YES_NO)])


def test_a_graded_cause_is_off_where_its_name_says():
    cause, effect = pgm.Discrete("a", ["mild", "absent", "severe"]), pgm.Discrete("c", YES_NO)
    factor = pgm.conditional(effect, pgm.NoisyOr([0.3, 0.8], 0.0), inputs=[cause])
    assert np.exp(pgm.Model(pgm.Graph([factor])).log_table(0))[0, :, 0] == approx([0.3, 0, 0.8])


@pytest.mark.parametrize("name", UNITS)
def test_the_order_of_states_changes_nothing(name, tmp_path):
    plain = network(UNITS[name], [NO_YES] * 3)
    for orders in itertools.product([YES_NO, NO_YES], repeat=3):
        model = network(UNITS[name], orders)
        renamed = pgm.Model(model.graph.renamed({"a": "z"}).renamed({"z": "a"}))
        assert pgm.verify.equivalent(plain, model) and pgm.verify.equivalent(plain, renamed)
        for suffix in ("pgm", "bif"):
            pgm.write(model, tmp_path / f"net.{suffix}")
            assert pgm.verify.equivalent(plain, pgm.read(tmp_path / f"net.{suffix}"))
    *inputs, child = network(UNITS[name], [YES_NO] * 3).variables
    assert pgm.verify.check_family(UNITS[name], child, inputs=inputs, examples=3)


@pytest.mark.parametrize("name", UNITS)
@pytest.mark.filterwarnings("ignore::pgm.ConvergenceWarning")
def test_draws_and_fits_speak_of_the_on_state(name):
    plain, model = (network(UNITS[name], [states] * 3) for states in (NO_YES, YES_NO))
    rows = pgm.sample(model, 2000, rng=0)
    assert np.mean(np.asarray(rows["c"]) == "yes") == approx(chance(plain, "c", "yes"), abs=0.04)
    rows = {name: list(rows[name]) for name in "abc"}
    rows["a"][::3] = rows["c"][1::3] = [None] * 667
    first, second = (pgm.em(start, rows, max_iter=2).model.parameters for start in (plain, model))
    for key in first:
        assert first[key] == approx(second[key], rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("kind", ["noisy-or", "logit", "no baseline"])
def test_wide_units_in_the_approximate_engines(kind):
    def model(states):
        values = np.linspace(0.1, 0.6, 12)
        family = {
            "noisy-or": pgm.NoisyOr(values / 2, 0.5),  # leaky, so that mean field has one optimum
            "logit": pgm.Softmax([-2.0], [values]),
            "no baseline": pgm.Softmax(
                [-2.0 * (state == "yes") for state in states],
                [values * (state == "yes") for state in states],
                baseline=False,
            ),
        }[kind]
        causes = [pgm.Discrete(f"a{k}", states if k % 3 else NO_YES) for k in range(12)]
        seen, unseen, below = (pgm.Discrete(name, states) for name in ("seen", "unseen", "below"))
        factors = [pgm.conditional(cause, pgm.Bernoulli(0.1)) for cause in causes]
        factors += [pgm.conditional(child, family, inputs=causes) for child in (seen, unseen)]
        factors += [pgm.conditional(below, pgm.NoisyOr([0.5], 0.3), inputs=[unseen])]
        return pgm.Model(pgm.Graph(factors))

    evidence = {"seen": "yes", "below": "no", "a1": "no"}
    exact = pgm.JunctionTree(model(NO_YES)).query(evidence)
    draws = pgm.Gibbs(model(YES_NO), rng=0).query(evidence, sweeps=4000)
    fields = [pgm.MeanField(model(s), n_init=1).query(evidence) for s in (NO_YES, YES_NO)]
    assert fields[0].lower_bound == approx(fields[1].lower_bound, abs=1e-4)
    for name in ("a10", "a11", "unseen"):
        assert draws[name]["yes"] == approx(exact[name]["yes"], abs=0.03)
        assert fields[0][name]["yes"] == approx(fields[1][name]["yes"], abs=1e-2)


def test_reductions_keep_the_distribution():
    net = network(UNITS["softmax"], [YES_NO] * 3)
    regressions = pgm_models.reductions.belief_net_to_regressions(net)
    assert pgm.verify.equivalent(net, regressions, over=["c"], given=["a", "b"])
    label, feature = pgm.Discrete("y", YES_NO), pgm.Discrete("x", YES_NO)
    prior = pgm.conditional(label, pgm.Table([0.3, 0.7]))
    likelihood = pgm.conditional(feature, pgm.Bernoulli([[0.9], [0.2]]), switch=[label])
    unit = pgm_models.reductions.classifier_to_logistic(pgm.Model(pgm.Graph([prior, likelihood])))
    assert chance(unit, "y", "yes", x="yes") == approx(0.27 / 0.41)


def test_a_file_without_on_states_has_the_second_on(tmp_path):
    """The file and the figures are from a pgm in which the second state was always on."""
    model = pgm.read(Path(__file__).with_name("second_state_on.pgm"))
    pgm.write(model, tmp_path / "again.pgm")
    for read in (model, pgm.read(tmp_path / "again.pgm")):
        tables = [read.log_table(n) for n, f in enumerate(read.graph.factors) if all(f.sizes)]
        assert [np.exp(table).flat[0] for table in tables] == approx(
            [0.8, 0.2, 0.95, 0.6791787, 0.3820886, 0.3315914, 0.6721688]
        )


def test_a_checkpoint_with_other_on_states_is_refused(tmp_path):
    def fit(on):
        graph = pgm.Graph([pgm.conditional(pgm.Discrete("a", YES_NO), pgm.Bernoulli(on=on))])
        return pgm.em(graph, {"a": ["yes", "no", "no", None]}, checkpoint=tmp_path / "fit.npz")

    fit("no")
    with pytest.raises(pgm.DataError, match="on="):
        fit(None)
    assert fit("no").model.parameters["a.probability"] == approx(2 / 3, abs=1e-3)
