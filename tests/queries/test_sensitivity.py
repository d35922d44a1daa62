import numpy as np
import pytest

import pgm
from pgm.queries import sensitivity
from queries_support import hybrid_model, joint, random_evidence, random_model


@pytest.mark.parametrize("seed", range(24))
def test_every_derivative_equals_a_complex_step(seed):
    model = random_model(seed, zeros=0.3, count=5)
    evidence, state = random_evidence(model, seed), seed % 3
    found = sensitivity(model, "v0", state, evidence)

    def slope(key, direction):
        table = joint(model, evidence, {key: model.parameters[key] + 1e-30j * direction})
        return (table[state].sum() / table.sum()).imag * 1e30

    table = joint(model, evidence)
    assert found.probability == pytest.approx(table[state].sum() / table.sum(), abs=1e-12)
    for key, value in model.parameters.items():
        for at in np.ndindex(value.shape):
            alone = np.zeros(value.shape)
            alone[at] = 1
            assert found.derivatives[key][at] == pytest.approx(slope(key, alone), abs=1e-10)
            if key.endswith("probabilities") and value.shape[-1] > 1:
                others = 1 - alone[at[:-1]]
                shares = value[at[:-1]] * others if value[at[:-1]] @ others else others
                alone[at[:-1]] -= shares / shares.sum()
                assert found.covaried[key][at] == pytest.approx(slope(key, alone), abs=1e-10)


def test_a_state_of_probability_zero_still_has_derivatives():
    cause, sign = pgm.Discrete("cause", 2), pgm.Discrete("sign", 2)
    factors = [
        pgm.conditional(cause, pgm.Table([1, 0])),
        pgm.conditional(sign, pgm.Table([[0.9, 0.1], [0.2, 0.8]]), switch=[cause]),
    ]
    found = sensitivity(pgm.Model(pgm.Graph(factors)), "cause", "1", {"sign": "1"})
    assert found.probability == 0
    np.testing.assert_allclose(found.covaried["cause.probabilities"], [-8, 8])


def assert_finite_differences(model, target, evidence):
    """Second-order differences that move each entry, or each row of probabilities, inward."""
    found = sensitivity(model, target, "1", evidence)
    for key, value in model.parameters.items():
        for at in np.ndindex(value.shape):
            direction, sign = np.zeros(value.shape), -1 if value[at] > 0.5 else 1
            direction[at] = 1
            if model.graph.blocks[key].constraint == "simplex":
                direction[at[:-1]] = (direction - value)[at[:-1]] / (1 - value[at])
            moved = (
                model.with_parameters({key: value + n * sign * 1e-5 * direction}) for n in range(3)
            )
            heights = [pgm.verify.Enumeration(m).query(evidence)[target][1] for m in moved]
            slope = sign * np.dot([-1.5, 2, -0.5], heights) / 1e-5
            assert found.covaried[key][at] == pytest.approx(slope, abs=1e-7), (key, at)


def test_gaussian_parameters():
    assert_finite_differences(hybrid_model(), "a", {"y": 0.7, "c": "1"})


def test_a_hybrid_model_gives_the_derivatives_of_its_discrete_part_at_zeros_too():
    model = random_model(4, zeros=0.4)
    evidence = random_evidence(model, 4)
    reading = pgm.conditional(
        pgm.Real("y"), pgm.LinearGaussian(0, None, 1), switch=[model.variables[0]]
    )
    hybrid = pgm.Model(pgm.Graph([model.graph, reading]))
    for state in range(3):
        found = sensitivity(hybrid, "v0", state, {**evidence, "y": 0.5})
        for key, slopes in sensitivity(model, "v0", state, evidence).derivatives.items():
            np.testing.assert_allclose(found.derivatives[key], slopes, atol=1e-12)


def test_ties_plates_guards_and_a_noisy_or_at_the_ends_of_its_range():
    causes = pgm.Plate(pgm.Discrete("cause", 2), 3)
    effect, sign = pgm.Discrete("effect", 2), pgm.Discrete("sign", 2)
    tied = pgm.Parameter([0.7, 0.3], key="tied")
    factors = [
        pgm.conditional(causes, pgm.Table(tied), shared=True),
        pgm.conditional(effect, pgm.NoisyOr([0.6, 1, 0], 0), inputs=list(causes)),
        pgm.conditional(sign, pgm.Table(tied), when={effect: "0"}),
        pgm.conditional(sign, pgm.Softmax([0.5], [[-1.0]]), inputs=[causes[2]], when={effect: "1"}),
    ]
    assert_finite_differences(pgm.Model(pgm.Graph(factors)), "cause[0]", {"sign": "1"})


def test_entries_are_ranked_and_labelled():
    found = sensitivity(pgm.read("asia"), "lung", "yes", {"smoke": "yes"})
    first, second, third = found.ranked(3)
    assert {first.label, second.label} == {"lung=yes | smoke=yes", "lung=no | smoke=yes"}
    assert np.abs([first.covaried, third.covaried]) == pytest.approx([1, 0], abs=1e-12)
    assert len(found.ranked()) == 36
    assert first.label in str(found)
