import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import pgm
from pgm import LinearGaussian, conditional
from pgm.strategies import hybrid_networks
from pgm.verify import Enumeration, assert_equivalent, equivalent
from verify_support import assert_true_counterexample, model

X, Y, U, C = pgm.Real("x"), pgm.Real("y"), pgm.Input("u"), pgm.Discrete("c", 2)


def normal(child, mean, variance, **slopes):
    inputs = [U if name == "u" else pgm.Real(name) for name in slopes]
    weights = [list(slopes.values())] if slopes else None
    return conditional(child, LinearGaussian(mean, weights, variance), inputs=inputs)


def mixture(weights, means, variances=(1.0, 1.0), name="c"):
    c = pgm.Discrete(name, len(weights))
    family = LinearGaussian(means, None, np.resize(variances, len(weights)))
    return model(conditional(c, pgm.Table(weights)), conditional(X, family, switch=[c]))


def test_a_reversed_arc():
    forward = model(normal(X, 1.0, 1.0), normal(Y, 0.0, 1.0, x=1.0))
    assert (
        "covariances"
        in assert_equivalent(forward, model(normal(Y, 1.0, 2.0), normal(X, 0.5, 0.5, y=0.5))).method
    )


def test_the_divergence_of_two_normals():
    a, b = model(normal(X, 0.0, 1.0)), model(normal(X, 1.0, 4.0))
    report = equivalent(a, b)
    assert report.kl == pytest.approx(np.log(2) + 2 / 8 - 0.5)
    assert_true_counterexample(report, a, b)


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_the_verdict_does_not_depend_on_units(unit):
    a = model(normal(X, unit, unit**2))
    assert equivalent(a, model(normal(X, unit * (1 + 1e-11), unit**2)))
    assert equivalent(a, model(normal(X, unit * (1 + 1e-7), unit**2))).verdict == "different"


@pytest.mark.parametrize("noise", [0.0, 2e-14])
def test_a_tiny_noise_is_told_from_another(noise):
    a, b = (model(normal(X, 0.0, 1.0), normal(Y, 0.0, v, x=1.0)) for v in (1e-14, noise))
    assert equivalent(a, b).verdict == "different"


def test_gaussians_on_a_line():
    forward = model(normal(X, 0.0, 1.0), normal(Y, 1.0, 0.0, x=3.0))
    assert equivalent(forward, model(normal(Y, 1.0, 9.0), normal(X, -1 / 3, 0.0, y=1 / 3)))
    report = equivalent(forward, model(normal(X, 0.0, 1.0), normal(Y, 1.0, 0.0, x=3.001)))
    assert min(report.counterexample.probabilities) == 0 < max(report.counterexample.probabilities)


def test_conditioning_ignores_the_distribution_of_what_is_given():
    joint = model(normal(Y, 1.0, 2.0), normal(X, 0.5, 0.5, y=0.5))
    other = model(normal(X, -5.0, 9.0), normal(Y, 0.0, 1.0, x=1.0))
    assert not equivalent(joint, other)
    assert equivalent(joint, other, given="x")
    assert_true_counterexample(equivalent(joint, other, given="y"), joint, other)
    assert equivalent(joint, model(normal(Y, 0.0, 1.0, u=1.0)), names={"x": "u"})


def test_an_input_of_one_model_alone():
    constant = model(normal(Y, 0.0, 1.0))
    assert equivalent(constant, model(normal(Y, 0.0, 1.0, u=0.0)))
    assert equivalent(model(normal(Y, 0.0, 1.0, u=0.1)), constant).counterexample.given == ("u",)


@given(hybrid_networks(), st.data())
def test_any_changed_mean_is_found(network, data):
    key = data.draw(st.sampled_from([key for key in network.parameters if key.endswith("mean")]))
    changed = network.with_parameters({key: network.parameters[key] + 1e-4})
    assert_equivalent(network, network.with_parameters({}))
    assert_true_counterexample(equivalent(network, changed, samples=20), network, changed)


def test_mixtures_are_equal_up_to_labels_and_split_components():
    two = mixture([0.3, 0.7], [0.0, 2.0])
    assert not equivalent(two, mixture([0.7, 0.3], [2.0, 0.0]))
    assert equivalent(two, mixture([0.7, 0.3], [2.0, 0.0]), over="x")
    assert equivalent(two, mixture([0.5, 0.3, 0.2], [2.0, 0.0, 2.0], name="d"))
    other = mixture([0.5, 0.3, 0.2], [2.0, 0.0, 2.001], name="d")
    assert_true_counterexample(equivalent(two, other), two, other)


def test_a_discrete_regressor_is_a_switch_of_the_mean():
    coded = conditional(X, LinearGaussian(1.0, 2.0, 1.0), inputs=[C])
    assert equivalent(
        mixture([0.3, 0.7], [1.0, 3.0]), model(conditional(C, pgm.Table([0.3, 0.7])), coded)
    )


def test_a_classifier_is_proved_logistic_only_if_its_variances_are_equal():
    logistic = model(
        conditional(C, pgm.Softmax([np.log(7 / 3) - 2], [[2.0]]), inputs=[pgm.Input("x")])
    )
    assert "quadratic" in assert_equivalent(mixture([0.3, 0.7], [0.0, 2.0]), logistic).method
    report = equivalent(mixture([0.3, 0.7], [0.0, 2.0], [1.0, 1.0001]), logistic, samples=50)
    assert report.verdict == "different"


def test_other_families_are_proved_equal_by_their_parameters_or_refuted_by_samples():
    def counts(weights, rates):
        emission = conditional(pgm.Count("n"), pgm.Poisson(rates), switch=[C])
        return model(pgm.potential([C], weights), emission)

    a = counts([1.0, 2.0], [1.0, 5.0])
    assert equivalent(a, counts([3.0, 6.0], [1.0, 5.0]))
    for b in (counts([1.0, 2.0], [1.0, 5.001]), counts([1.0, 2.001], [1.0, 5.0])):
        assert_true_counterexample(equivalent(a, b, samples=50), a, b)
    relabelled = counts([2.0, 1.0], [5.0, 1.0])
    assert equivalent(a, relabelled, states={"c": {"0": "1", "1": "0"}})
    assert equivalent(a, relabelled, over="n", samples=50).verdict == "not refuted"


SCALARS = {"max_dim": 1, "max_states": 2, "max_discrete": 2, "max_real": 3}


@given(hybrid_networks(**SCALARS), hybrid_networks(**SCALARS), st.data())
def test_any_question_about_hybrid_models_gets_a_true_answer(a, b, data):
    shared = [v.name for v in a.variables if v.name in b.variables and b.variables[v.name] == v]
    shared = data.draw(st.permutations(shared))
    split = data.draw(st.integers(1, len(shared)))
    question = {"over": shared[:split], "given": shared[split:][: data.draw(st.integers(0, 2))]}
    conditions = {name: a.variables[name] for name in question["given"]}
    possible = [Enumeration(m).query() for m in (a, b)]
    discrete = [name for name, v in conditions.items() if isinstance(v, pgm.Discrete)]
    assume(not discrete or (possible[0][discrete] * possible[1][discrete]).any())
    report = equivalent(a, b, samples=40, **question)
    if report.verdict == "different":
        assert_true_counterexample(report, a, b)
        return
    point = pgm.sample(a, 1, rng=0)
    given_values = {name: point[name][0] for name in question["given"]}
    values = given_values | {name: point[name][0] for name in question["over"]}
    ours, theirs = (Enumeration(m).log_evidence for m in (a, b))
    assume(theirs(given_values) > -np.inf)
    assert ours(values) - ours(given_values) == pytest.approx(theirs(values) - theirs(given_values))


def test_hybrid_models_with_no_density_are_not_refuted():
    a, b = (mixture([0.5, 0.5], [0.0, mean], [0.0, 0.0]) for mean in (1.0, 2.0))
    assert equivalent(a, mixture([0.5, 0.5], [1.0, 0.0], [0.0, 0.0]), over="x")
    assert not equivalent(a, b, samples=10)


@pytest.mark.parametrize(
    "make", [pgm.Softmax, lambda: pgm.GLM("bernoulli", "probit"), lambda: pgm.MLP((2,), "softmax")]
)
def test_a_network_unit_is_proved_equal_to_its_saved_copy(make, tmp_path):
    x, y = pgm.Real("x"), pgm.Discrete("y", 2)
    graph = pgm.Graph(
        [pgm.conditional(x, pgm.LinearGaussian()), pgm.conditional(y, make(), inputs=[x])]
    )
    model = pgm.learn.initialize(graph, {"x": [0.0, 1.0, 2.0, 3.0], "y": [0, 1, 0, 1]}, rng=0)
    pgm.write(model, tmp_path / "unit.pgm")
    assert pgm.verify.equivalent(model, pgm.read(tmp_path / "unit.pgm"))


def test_units_that_differ_only_in_their_link_are_different():
    def unit(link):
        family = pgm.GLM("bernoulli", link, bias=0.5, weights=1.0)
        factor = pgm.conditional(pgm.Discrete("y", 2), family, inputs=[pgm.Input("x")])
        return pgm.Model(pgm.Graph([factor]))

    assert pgm.verify.equivalent(unit("probit"), unit("cloglog")).verdict == "different"


def test_a_family_is_compared_by_its_settings_and_not_its_identity():
    def network(activation):
        family = pgm.MLP(
            (1,), activation=activation, weights1=1, bias1=0, weights2=1, bias2=0, dispersion=1
        )
        return model(conditional(Y, family, inputs=[U]))

    assert_equivalent(network("tanh"), network("tanh"))
    assert equivalent(network("tanh"), network("relu"), samples=20).verdict == "different"


@pytest.mark.parametrize("dim", [1, 2])
def test_the_printed_counterexample_is_the_true_one(dim):
    def normal(mean):
        family = pgm.LinearGaussian(np.full(dim, mean), covariance=np.eye(dim))
        return pgm.Model(pgm.Graph([pgm.conditional(pgm.Real("x", dim), family)]))

    example = pgm.verify.equivalent(normal(1e9), normal(1e9 + 1)).counterexample
    printed = dict(example.summary().rows)["at"].removeprefix("x=").strip("[]").split(",")
    assert list(map(float, printed)) == np.ravel(example.assignment["x"]).tolist()


@pytest.mark.parametrize(
    "option", [{"names": ["lung"]}, {"states": {"lung": ["no", "yes"]}}, {"states": 1}, {"rng": -1}]
)
def test_an_option_of_the_wrong_kind_is_named(option):
    asia = pgm.read("asia")
    with pytest.raises(pgm.DataError, match=next(iter(option))):
        pgm.verify.equivalent(asia, asia, **option)


@pytest.mark.parametrize("kind", ["regression", "logistic", "slice"])
def test_a_tiny_weight_on_an_input_matters_since_the_input_may_be_large(kind):
    x, y, z = pgm.Input("x"), pgm.Real("y"), pgm.Discrete("z", 2)

    def model(weight):
        if kind == "logistic":
            return pgm.Model(pgm.Graph([pgm.conditional(z, pgm.Softmax(0.3, weight), inputs=[x])]))
        first = pgm.conditional(y, pgm.LinearGaussian(0.3, weight, 1.0), inputs=[x])
        later = pgm.conditional(y, pgm.LinearGaussian(0, [[0.5, weight]], 1.0), inputs=[y.prev, x])
        return pgm.Model(
            pgm.Graph([later], initial=[first]) if kind == "slice" else pgm.Graph([first])
        )

    assert pgm.verify.equivalent(model(1e-10), model(2e-10)).verdict == "different"
    assert pgm.verify.equivalent(model(1e-10), model(1e-10 + 1e-22))
