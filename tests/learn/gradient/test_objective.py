"""Values against enumeration, and derivatives against finite differences, on varied graphs."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import pgm
from gradient_support import differences
from pgm.learn import Objective

P = pgm.Parameter
X, Y, Z, C = pgm.Input("x", 2), pgm.Real("y", 2), pgm.Discrete("z", 2), pgm.Discrete("c", 3)
ROWS = 12


def columns(*names, gaps=False):
    rng = np.random.default_rng(0)
    frame = {
        "x": rng.normal(size=(ROWS, 2)),
        "y": rng.normal(size=(ROWS, 2)),
        "z": rng.integers(2, size=ROWS),
        "c": np.arange(ROWS) % 3,
    }
    if gaps:
        frame["y"][1, 0] = frame["y"][4] = np.nan
    return {name: frame[name] for name in names}


def network():
    family = pgm.MLP(
        (3, 2), weights2=P(index=[[0, 1, 2], [2, 1, -1]]), bias1=P(prior=pgm.Normal(1, 2))
    )
    return pgm.Graph([pgm.conditional(Y, family, inputs=[X])]), columns("x", "y"), {"decay": 0.3}


def switched_networks():
    family = pgm.MLP(2, "softmax", weights1=P(by=[], zeros=np.eye(2, dtype=bool)))
    factors = [
        pgm.conditional(Z, pgm.Softmax(), inputs=[X]),
        pgm.conditional(C, family, switch=[Z], inputs=[X]),
    ]
    return pgm.Graph(factors), columns("x", "z", "c"), {}


def linear():
    family = pgm.GLM(dispersion=P(prior=pgm.InverseGamma(2, 1)))
    return pgm.Graph([pgm.conditional(Y, family, inputs=[X])]), columns("x", "y"), {}


def mixture():
    table = pgm.Table(P(prior=pgm.Dirichlet(2)))
    return pgm.Graph(
        [pgm.conditional(Z, table), pgm.conditional(Y, pgm.LinearGaussian(), switch=[Z])]
    )


def experts():
    factors = [
        pgm.conditional(Z, pgm.Softmax(), inputs=[X]),
        pgm.conditional(Y, pgm.MLP(2, heteroscedastic=True), switch=[Z], inputs=[X]),
    ]
    return pgm.Graph(factors), columns("x", "y"), {"weights": np.arange(ROWS) / 4}


def stationary_hmm():
    factors = [
        pgm.conditional(Z, pgm.Table(), switch=[Z.prev]),
        pgm.conditional(C, pgm.Table(), switch=[Z]),
    ]
    return pgm.Graph(factors, initial=[pgm.stationary(Z)]), columns("c"), {"lengths": [5, 7]}


def state_space():
    h = pgm.Real("h")
    factors = [
        pgm.conditional(h, pgm.LinearGaussian(0.1, 0.6, 1.0), inputs=[h.prev]),
        pgm.conditional(Y, pgm.GLM(bias=0, weights=[1, -1], dispersion=1), inputs=[h]),
    ]
    return pgm.Graph(factors, initial=[pgm.stationary(h)]), columns("y"), {}


def crf():
    factors = [
        pgm.potential([C], pgm.LogLinear(), inputs=[X]),
        pgm.potential([C.prev, C], pgm.LogLinear()),
    ]
    return pgm.Graph(factors), columns("x", "c"), {"lengths": [3, 4, 5], "weights": [1, 2, 0.5]}


def markov_network():
    h = pgm.Discrete("h", 2)
    return pgm.Graph([pgm.potential([Z, h]), pgm.potential([h, C])]), columns("z", "c"), {}


SOFT = np.random.default_rng(1).dirichlet([1, 1], ROWS)
CASES = {
    "network": network,
    "switched networks": switched_networks,
    "linear": linear,
    "mixture with gaps": lambda: (mixture(), columns("y", gaps=True), {}),
    "discriminative": lambda: (mixture(), columns("y", "z"), {"given": ["y"]}),
    "soft": lambda: (mixture(), columns("y"), {"given": ["y"], "targets": {"z": SOFT}}),
    "experts": experts,
    "stationary HMM": stationary_hmm,
    "state space": state_space,
    "CRF": crf,
    "Markov network": markov_network,
}


def shaken(case):
    graph, frame, options = CASES[case]()
    objective = Objective(graph, frame, rng=0, **options)
    return objective, objective.vector + np.random.default_rng(2).normal(
        0, 0.1, len(objective.vector)
    )


@pytest.mark.parametrize("case", CASES)
def test_derivatives_equal_finite_differences(case):
    objective, point = shaken(case)
    assert_allclose(
        objective.gradient(point), differences(objective.value, point), atol=1e-6, rtol=1e-6
    )
    assert_allclose(
        objective.hessian(point), differences(objective.gradient, point), atol=1e-5, rtol=1e-6
    )
    by_volume = differences(lambda at: objective.log_volume(at)[0], point)
    assert_allclose(objective.log_volume(point)[1], by_volume, atol=1e-7)


@pytest.mark.parametrize("structure", ["full", "diag", "spherical"])
@pytest.mark.parametrize("lags", [[1], [3, 1]])
def test_the_gradient_through_a_stationary_start(lags, structure):
    rng = np.random.default_rng(0)
    noise = {"full": [[1, 0.3], [0.3, 2]], "diag": [1, 2], "spherical": 2}[structure]
    weights = rng.uniform(-0.3, 0.3, (2, 2 * len(lags)))
    family = pgm.LinearGaussian([1, -2], weights, noise, structure=structure)
    step = pgm.conditional(Y, family, inputs=[Y.lagged(lag) for lag in lags])
    graph = pgm.Graph([step], initial=[pgm.stationary(Y)])
    objective = Objective(graph, columns("y"), lengths=[2, 4, 6])
    expected = differences(objective.height, objective.vector)
    assert_allclose(objective.gradient(objective.vector), expected, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize(
    ("child", "family"),
    [
        (C, pgm.Softmax()),
        (pgm.Discrete("c", ["yes", "no"]), pgm.GLM("bernoulli", "probit")),
        (pgm.Count("c"), pgm.GLM("poisson")),
    ],
)
def test_a_plates_members_add_up_to_their_own_objectives(child, family):
    rng = np.random.default_rng(0)
    x, codes = columns("x")["x"], rng.integers(2, size=(ROWS, 4))
    codes = np.array(child.states)[codes] if isinstance(child, pgm.Discrete) else codes
    plate = pgm.Graph([pgm.conditional(pgm.Plate(child, 4), family, inputs=[X])])
    whole = Objective(plate, {"x": x, "c": codes}, weights=1 + np.arange(ROWS), rng=0)
    value, gradient = whole.value_and_gradient(whole.vector)
    single, parts = pgm.Graph([pgm.conditional(child, family, inputs=[X])]), []
    for member, own in enumerate(codes.T):
        model = pgm.Model(single, {key: v[member] for key, v in whole.model.parameters.items()})
        parts.append(Objective(model, {"x": x, "c": own}, weights=1 + np.arange(ROWS)))
    assert value == pytest.approx(sum(part.value(part.vector) for part in parts))
    assert_allclose(gradient, differences(whole.height, whole.vector), atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_minibatches_average_to_the_whole(case):
    objective, point = shaken(case)
    parts = objective.minibatches(2, np.random.default_rng(0))
    values, gradients = zip(*(part.value_and_gradient(point) for part in parts), strict=True)
    assert np.mean(values) == pytest.approx(objective.value(point))
    assert_allclose(np.mean(gradients, axis=0), objective.gradient(point), atol=1e-9)


@pytest.mark.parametrize(
    "case", ["experts", "stationary HMM", "state space", "CRF", "Markov network"]
)
def test_without_priors_the_value_is_the_log_likelihood(case):
    objective, point = shaken(case)
    assert objective.value(point) == pytest.approx(
        objective.log_likelihood(objective.packing.unpack(point))
    )


def test_complete_data_use_the_families_own_second_derivatives():
    assert all(
        shaken(case)[0].has_exact("hessian_vector") for case in ("network", "switched networks")
    )
    assert not shaken("experts")[0].has_exact("hessian_vector")


def test_conditional_and_soft_likelihoods_equal_enumeration():
    objective, point = shaken("soft")
    model = objective.packing.unpack(point)
    posterior = np.asarray(pgm.verify.Enumeration(model).query_cases(columns("y"))["z"])
    assert objective.log_likelihood(model) == pytest.approx((SOFT * np.log(posterior)).sum())
    hard = np.log(posterior[np.arange(ROWS), columns("z")["z"]]).sum()
    assert shaken("discriminative")[0].log_likelihood(model) == pytest.approx(hard)


def test_soft_targets_of_a_softmax_give_the_cross_entropy():
    graph = pgm.Graph([pgm.conditional(Z, pgm.Softmax(0.3, [1, -2]), inputs=[X])])
    objective = Objective(graph, columns("x"), targets={"z": SOFT})
    logit = 0.3 + columns("x")["x"] @ [1, -2]
    expected = SOFT[:, 1] @ logit - np.logaddexp(0, logit).sum()
    assert objective.value(objective.vector) == pytest.approx(expected)


def test_a_random_field_is_normalized_over_all_label_sequences():
    objective, point = shaken("CRF")
    model, frame = objective.packing.unpack(point), columns("x", "c")
    single, pair = model.sets(0), model.sets(1)["weights"][0]
    unary = single["weights"][0] + frame["x"] @ single["slopes"][0].T

    def score(rows, labels):
        return unary[rows, labels].sum() + pair[labels[:-1], labels[1:]].sum()

    expected = 0
    for rows, weight in zip(np.split(np.arange(ROWS), [3, 7]), [1, 2, 0.5], strict=True):
        everything = [score(rows, list(s)) for s in itertools.product(range(3), repeat=len(rows))]
        expected += weight * (score(rows, frame["c"][rows]) - logsumexp(everything))
    assert objective.value(point) == pytest.approx(expected)


def test_decay_is_by_group_and_counts_a_tied_weight_once():
    graph, frame, _ = network()
    plain = Objective(graph, frame, rng=0)
    decayed = plain.at(plain.model, decay={"y.weights[23]": 2.0, ("y.bias2",): [0.0, 4.0]})
    values = plain.model.parameters
    squares = (np.unique(values["y.weights2"]) ** 2).sum() + (values["y.weights3"] ** 2).sum()
    penalty = squares + 2 * values["y.bias2"][1] ** 2
    assert decayed.value(plain.vector) == pytest.approx(plain.value(plain.vector) - penalty)


def test_keys_leave_the_value_of_other_factors_in():
    objective, _ = shaken("switched networks")
    gate = objective.at(objective.model, keys=["z.bias"])
    assert gate.packing.size == 1
    assert gate.value(gate.vector) == pytest.approx(objective.value(objective.vector))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"decay": {"y.wieghts": 1}}, "Did you mean 'y.weights'"),
        ({"decay": -1}, "from 0 up"),
        ({"decay": {"y.*": 1, "y.bias": 2}}, "two groups"),
        ({"given": ["q"]}, "no variable 'q'"),
        ({"targets": {"y": SOFT}}, "discrete"),
        ({"weights": np.zeros(ROWS)}, "no rows"),
    ],
)
def test_bad_arguments_are_named(options, words):
    with pytest.raises(pgm.DataError, match=words):
        Objective(*linear()[:2], **options)


def test_soft_targets_must_be_probabilities():
    with pytest.raises(pgm.DataError, match="row 0"):
        Objective(mixture(), columns("y"), targets={"z": 2 * SOFT})


def test_an_impossible_start_is_refused():
    model = pgm.Model(pgm.Graph([pgm.conditional(C, pgm.Table([0.5, 0.5, 0]))]))
    with pytest.raises(pgm.PgmError, match="zero"):
        pgm.learn.optimize(Objective(model, columns("c")))
