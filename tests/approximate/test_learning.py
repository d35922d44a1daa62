import numpy as np
import pytest

import pgm
import pgm_models
from approximate_support import random_machine, small_hmm
from pgm.learn.gradient.generalized_m_step import expected_gradient
from pgm.learn.gradient.undirected import Normalizer
from pgm.verify import Enumeration, check_family

pytestmark = pytest.mark.filterwarnings("ignore::pgm.ConvergenceWarning")


def total_log_probability(model, frame):
    engine = Enumeration(model)
    return (engine.query_cases(frame).log_evidence - engine.log_evidence({})).sum()


def test_noisy_or_is_a_sound_family():
    check_family(pgm.NoisyOr(), pgm.Discrete("y", 2), [pgm.Discrete("a", 2), pgm.Discrete("b", 3)])


def test_boltzmann_gradients_equal_finite_differences():
    rng = np.random.default_rng(0)
    model = random_machine(5, rng)
    frame = {f"s[{unit}]": rng.integers(2, size=20) for unit in range(3)}
    data = pgm.encode(model.graph, frame)
    clamped = expected_gradient(model, pgm.JunctionTree(model).expectations(data).statistics)
    free = expected_gradient(model, Normalizer(model.graph, data).free(model).statistics)
    for key in ("s.weights", "s.biases"):
        value, direction = model.parameters[key], rng.normal(size=model.parameters[key].shape)
        up, down = (
            total_log_probability(model.with_parameters({key: value + h * direction}), frame)
            for h in (1e-5, -1e-5)
        )
        assert np.vdot(clamped[key] - free[key], direction) == pytest.approx((up - down) / 2e-5)


def test_exact_learning_is_monotone_and_matches_the_moments():
    bits = np.random.default_rng(1).random((200, 4)) < [0.2, 0.5, 0.6, 0.8]
    frame = {"s": bits.astype(int)}
    fit = pgm.em(pgm_models.boltzmann_machine(4), frame, rng=0, tol=1e-10)
    assert fit.kind == "exact"
    assert (np.diff(fit.history) > -1e-9).all()
    assert fit.history[-1] == pytest.approx(total_log_probability(fit.model, frame))
    both = Enumeration(fit.model).query({})["s[0]", "s[3]"][1, 1]
    assert both == pytest.approx((bits[:, 0] & bits[:, 3]).mean(), abs=1e-5)


def test_a_field_with_one_label_is_logistic_regression():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(300, 2))
    frame = {"x": x, "y": (x @ [1, -1] + rng.logistic(size=300) > 0).astype(int)}
    y, inputs = pgm.Discrete("y", 2), [pgm.Input("x", 2)]
    field = pgm.potential([y], pgm.LogLinear(features=[[0], [1]]), inputs=inputs)
    unit = pgm.conditional(y, pgm.Softmax(), inputs=inputs)
    ours, theirs = (pgm.em(pgm.Graph([f]), frame, rng=0, tol=1e-10) for f in (field, unit))
    assert ours.history[-1] == pytest.approx(theirs.history[-1], abs=1e-6)


def test_a_chain_learns_from_sequences():
    symbols = np.repeat(np.random.default_rng(3).integers(2, size=20), 4)
    graph = pgm_models.boltzmann_chain(2, 2)
    fit = pgm.em(graph, {"y": symbols}, lengths=[30, 30, 20], rng=0, max_iter=30)
    assert (np.diff(fit.history) > -1e-9).all()
    assert 80 * np.log(0.5) - 1 < fit.history[-1] < 0


def test_a_grid_too_wide_for_a_tree_learns_its_coupling():
    truth = pgm.Model(pgm_models.ising_grid(32, 0.3))
    draws = pgm.Gibbs(truth, 8, rng=0).query(sweeps=1, keep_draws=True).draws["s"][:, 0]
    frame = {"s": 2 * draws.astype(int) - 1}
    start = pgm.Model(pgm_models.ising_grid(32, 0.1))
    fit = pgm.em(start, frame, e_step=pgm.MeanField.e_step(), max_iter=40, rng=0)
    assert fit.kind == "estimate"
    assert fit.model.parameters["s.coupling"].item() == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize(
    ("e_step", "kind", "slack"),
    [
        (pgm.LoopyPropagation.e_step(), "estimate", 1e-6),
        (pgm.Gibbs.e_step(sweeps=30, rng=0), "estimate", 1),
        (pgm.MeanField.e_step(), "lower bound", 8),
    ],
)
def test_approximate_e_steps_follow_the_exact_one(e_step, kind, slack):
    frame = {"y": pgm.sample(small_hmm(), 1, steps=300, rng=0)["y"]}
    exact, fit = (pgm.em(small_hmm(), frame, max_iter=8, tol=0, e_step=e) for e in (None, e_step))
    reached = pgm.JunctionTree(fit.model).log_likelihoods(frame).sum()
    assert fit.kind == kind
    assert reached == pytest.approx(exact.history[-1], abs=slack)
    if kind == "lower bound":
        assert (np.diff(fit.history) > -1e-9).all()
        assert fit.history[-1] < reached
    else:
        assert fit.history[-1] == pytest.approx(reached, abs=10 * slack)


def test_variational_em_is_monotone_with_many_hidden_regressors():
    zs, y = pgm.Plate(pgm.Discrete("z", 3), 4), pgm.Real("y", 2)
    graph = pgm.Graph(
        [
            pgm.conditional(zs, pgm.Table()),
            pgm.conditional(y, pgm.LinearGaussian(), inputs=list(zs)),
        ]
    )
    frame = {"y": np.random.default_rng(4).normal(size=(60, 2)) ** 3}
    fit = pgm.em(graph, frame, e_step=pgm.MeanField.e_step(), max_iter=15, tol=0, rng=0)
    assert (np.diff(fit.history) > -1e-8).all()
    assert (
        fit.history[0]
        < fit.history[-1]
        < Enumeration(fit.model).query_cases(frame).log_evidence.sum()
    )


class Excitatory(pgm.Softmax):
    def shapes(self, signature):
        shapes = super().shapes(signature)
        return {**shapes, "weights": pgm.Shape(shapes["weights"].shape, "nonnegative")}


def test_wake_sleep_recovers_the_bars():
    rng, grid = np.random.default_rng(0), np.arange(16).reshape(4, 4)
    bars = np.array([np.isin(np.arange(16), line) for line in [*grid, *grid.T]])
    images = ((rng.random((1000, 8)) < 0.25) @ bars).astype(int)
    h, v = pgm.Plate(pgm.Discrete("h0", 2), 12), pgm.Plate(pgm.Discrete("v", 2), 16)
    guide = pgm.Model(pgm.Graph([pgm.conditional(h, pgm.Softmax(-2.0, 0.0), inputs=list(v))]))

    def restart():
        pixels = Excitatory(bias=-2.0, weights=rng.exponential(1, (16, 12)))
        causes = pgm.conditional(h, pgm.Softmax(-2.0))
        net = pgm.Model(pgm.Graph([causes, pgm.conditional(v, pixels, inputs=list(h))]))
        return pgm.learn.wake_sleep(
            net, guide, {"v": images}, max_iter=300, batch_size=100, rng=rng
        )

    fits = [restart() for _ in range(3)]
    learned = max(fits, key=lambda fit: fit.history[-50:].mean()).model.sets(1)
    strong = (learned["bias"] + learned["weights"][:, 0]).T > 0
    assert all((strong == bar).all(axis=1).any() for bar in bars)


@pytest.mark.parametrize(
    "estimator",
    [
        pgm_models.RestrictedBoltzmannMachine(6, max_iter=10, random_state=0),
        pgm_models.SigmoidBeliefNet((2, 8), max_iter=80, random_state=0),
        pgm_models.SigmoidBeliefNet((7,), method="mean-field", max_iter=10, random_state=0),
        pgm_models.SigmoidBeliefNet((7,), method="gibbs", max_iter=15, random_state=0),
    ],
    ids=["machine", "wake-sleep", "mean-field", "gibbs"],
)
def test_held_out_digits_beat_independent_pixels(reference_data, estimator):
    table = np.loadtxt(reference_data / "datasets" / "digits.csv", delimiter=",", skiprows=1)
    bits = (table[:, :64] >= 8).astype(int)
    train, test = bits[0:1200:3], bits[1:600:3]
    on = (train.sum(axis=0) + 0.5) / (len(train) + 1)
    assert estimator.fit(train).score(test) > np.log(np.where(test, on, 1 - on)).sum(1).mean() + 1.5
    assert estimator.sample(3).shape == (3, 64)
    assert len(estimator.transform(test[:5])) == 5


def test_a_machine_scores_as_its_model_does():
    bits = np.random.default_rng(5).integers(2, size=(40, 3))
    machine = pgm_models.BoltzmannMachine(2, max_iter=5, random_state=0).fit(bits)
    rebuilt = pgm.Model(pgm_models.boltzmann_machine(machine.weights_, machine.biases_))
    frame = {f"s[{unit}]": bits[:, unit] for unit in range(3)}
    assert machine.log_likelihood(bits) == pytest.approx(total_log_probability(rebuilt, frame))


def test_hopfield_recall_is_the_classic_update():
    rng = np.random.default_rng(6)
    patterns = rng.choice([-1, 1], size=(5, 61))
    memory = pgm_models.Hopfield().fit(patterns)
    noisy = patterns * np.where(rng.random(patterns.shape) < 0.1, -1, 1)
    np.testing.assert_array_equal(memory.recall(noisy), patterns)
    cue = rng.choice([-1, 1], size=61)
    state = cue.copy()
    for unit in list(range(61)) * 30:
        state[unit] = np.sign(np.round(memory.weights_[unit] @ state, 9)) or state[unit]
    np.testing.assert_array_equal(memory.recall(cue), state)
    assert memory.energy([state]) == pytest.approx(-state @ memory.weights_ @ state / 2)


def test_a_potts_grid_of_two_states_is_an_ising_grid():
    potts = pgm.Model(pgm_models.potts_grid((3, 3), 2, 0.8, [0, 0.4], periodic=True))
    ising = pgm.Model(pgm_models.ising_grid(3, 0.8, 0.4, periodic=True, temperature=2))
    np.testing.assert_allclose(Enumeration(potts).query({})["s"], Enumeration(ising).query({})["s"])


@pytest.mark.parametrize(
    ("options", "mention"),
    [
        ({"weights": [[0, 1], [2, 0]]}, "symmetric"),
        ({"weights": [[1, 0], [0, 0]]}, "diagonal"),
        ({"weights": 2, "temperature": -1}, "temperature"),
        ({"weights": 2, "links": [(0, 2)]}, "links"),
        ({"weights": 2, "coding": "ternary"}, "coding"),
    ],
)
def test_bad_machines_are_refused(options, mention):
    with pytest.raises(pgm.ModelError, match=mention):
        pgm_models.boltzmann_machine(**options)
