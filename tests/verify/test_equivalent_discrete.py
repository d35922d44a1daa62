import itertools
import json

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.special import logsumexp

import pgm
from pgm.strategies import bayesian_networks, markov_networks
from pgm.verify import assert_equivalent, directed_network, equivalent, moral_network
from verify_support import (
    EMISSIONS,
    START,
    TRANSITIONS,
    Y,
    Z,
    assert_true_counterexample,
    hmm,
    log_joint,
    model,
    regauged_chain,
)

A, B = pgm.Discrete("a", ["no", "yes"]), pgm.Discrete("b", ["no", "yes"])
BINARY = {"min_states": 2, "max_states": 2, "min_variables": 2, "max_variables": 5}
networks = bayesian_networks(**BINARY) | markov_networks(**BINARY)


def coin(variable=A, p=(0.3, 0.7)):
    return model(pgm.conditional(variable, pgm.Table(p)))


def conditional_tables(a, b, free, conditions):
    """Both models' log p(free | conditions), over the conditions that both allow."""
    tables = []
    for network in (a, b):
        joint = log_joint(network, conditions + free)
        order = [np.argsort(network.variables[name].states) for name in conditions + free]
        tables.append(joint[np.ix_(*order)].reshape(2 ** len(conditions), -1))
    totals = logsumexp(tables, axis=2, keepdims=True)
    possible = np.isfinite(totals).all(axis=(0, 2))
    return np.array(tables)[:, possible] - totals[:, possible], totals[0, possible]


@given(networks, networks, st.data(), st.booleans())
def test_difference_and_divergence_match_brute_force(a, b, data, conditioned):
    shared = data.draw(st.permutations([name for name in a.variables.names if name in b.variables]))
    split = data.draw(st.integers(1, len(shared)))
    free, conditions = shared[:split], shared[split:][: 2 * conditioned]
    (first, second), totals = conditional_tables(a, b, free, conditions)
    assume(len(totals))
    report = equivalent(a, b, over=free, given=conditions)
    either = np.isfinite(first) | np.isfinite(second)
    largest = np.abs(first[either] - second[either]).max()
    assert report.difference == pytest.approx(largest, abs=1e-9)
    assert bool(report) == (largest <= 1e-9)
    if not report:
        assert_true_counterexample(report, a, b)
        allowed = np.isfinite(first)
        weights = np.exp(first + totals - logsumexp(totals))[allowed]
        gaps = first[allowed] - second[allowed]
        assert report.kl == pytest.approx(
            np.inf if np.isinf(gaps).any() else weights @ gaps, abs=1e-9
        )


def test_a_long_chain_is_decided_to_rounding():
    report = assert_equivalent(hmm(), regauged_chain(), steps=500)
    assert "junction-tree" in report.method
    assert report.difference < 1e-11
    assert report.kl < 1e-20
    assert report.variables == 1000


def test_a_ratio_whose_range_passes_tol_is_still_judged_by_its_largest_value():
    fair, bent = coin(p=[0.5, 0.5]), coin(p=[0.5 + 4e-10, 0.5 - 4e-10])
    report = assert_equivalent(fair, bent)
    assert report.measure == "largest log-ratio"
    assert report.difference == pytest.approx(8e-10, rel=1e-5)
    assert not equivalent(fair, bent, tol=7e-10)


def test_an_error_too_small_for_one_step_adds_up_along_a_chain():
    nudged = TRANSITIONS * (1 + 1e-11 * np.eye(3))
    assert equivalent(hmm(), regauged_chain(nudged), steps=20)
    report = equivalent(hmm(), regauged_chain(nudged), steps=500)
    unrolled = hmm().unroll(500), regauged_chain(nudged).unroll(500)
    assert_true_counterexample(report, *unrolled, engine=pgm.JunctionTree)


def test_one_row_of_alarm_changed_by_a_millionth(reference_data):
    alarm = pgm.read(reference_data / "networks" / "alarm.bif.gz")
    assert_equivalent(alarm, moral_network(alarm))
    assert_equivalent(alarm, directed_network(alarm))
    table = alarm.parameters["CATECHOL.probabilities"].copy()
    table[0, 1, 2, 0] += [1e-6, -1e-6]
    changed = alarm.with_parameters({"CATECHOL.probabilities": table})
    report = equivalent(alarm, changed)
    tables = [m.parameters["CATECHOL.probabilities"][0, 1, 2, 0] for m in (alarm, changed)]
    assert report.difference == pytest.approx(np.abs(np.log(tables[0] / tables[1])).max(), rel=1e-4)
    assert_true_counterexample(
        report, moral_network(alarm), moral_network(changed), pgm.JunctionTree
    )


def test_a_zero_differs_from_the_smallest_probability():
    a, b = coin(p=[0.0, 1.0]), coin(p=[1e-300, 1.0])
    report = equivalent(a, b)
    assert (report.difference, report.kl) == (np.inf, 0.0)
    assert report.counterexample.assignment == {"a": "no"}
    assert equivalent(b, a).kl == np.inf
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["difference"] == "inf"


def test_rows_that_can_never_be_reached_do_not_count():
    def network(row):
        return model(
            coin(p=[1.0, 0.0]).graph, pgm.conditional(B, pgm.Table([[0.5, 0.5], row]), switch=[A])
        )

    assert_equivalent(network([0.0, 1.0]), network([0.3, 0.7]))


def test_states_match_by_name_and_by_mapping():
    assert equivalent(coin(), coin(pgm.Discrete("a", ["yes", "no"]), [0.7, 0.3]))
    assert not equivalent(coin(), coin(pgm.Discrete("a", ["yes", "no"]), [0.3, 0.7]))
    other = coin(pgm.Discrete("c", 2), [0.7, 0.3])
    assert equivalent(coin(), other, names={"a": "c"}, states={"a": {"no": "1", "yes": "0"}})


def test_relabelled_hidden_states_need_a_mapping_or_summing_out():
    order = [2, 0, 1]
    relabelled = hmm(START[order], TRANSITIONS[np.ix_(order, order)], EMISSIONS[order])
    assert not equivalent(hmm(), relabelled, steps=6)
    assert equivalent(hmm(), relabelled, steps=6, over="y")
    assert equivalent(hmm(), relabelled, steps=200, states={"z": {"2": "0", "0": "1", "1": "2"}})
    assert equivalent(hmm(), relabelled, steps=200, over="y")
    unrolled = hmm().unroll(200), relabelled.unroll(200)
    seen = [f"y[{step}]" for step in range(200)]
    report = equivalent(*unrolled, over=seen, samples=50, max_memory="4MB")
    assert (report.verdict, report.samples, bool(report)) == ("not refuted", 50, False)


def test_equal_joints_prove_marginals_that_are_too_large_to_list():
    unrolled = hmm().unroll(100), regauged_chain().unroll(100)
    assert_equivalent(*unrolled, over=[f"y[{step}]" for step in range(100)], max_memory="4MB")


def test_sampling_refutes_marginals_that_are_too_large_to_list():
    other = hmm(transitions=TRANSITIONS[::-1])
    unrolled, seen = (hmm().unroll(60), other.unroll(60)), [f"y[{step}]" for step in range(60)]
    report = equivalent(*unrolled, over=seen, samples=20, max_memory="4MB")
    assert report.method == "sampling"
    assert_true_counterexample(report, *unrolled, pgm.JunctionTree)


def test_posteriors_of_long_chains_are_compared_without_normalizers():
    def field(transitions):
        return model(
            pgm.potential([Y.prev, Y], [[3.0, 1.0], [0.2, 4.0]]), regauged_chain(transitions).graph
        )

    options = {"steps": 60, "max_memory": "4MB"}
    assert not equivalent(hmm(), field(TRANSITIONS), **options)
    assert "two copies" in assert_equivalent(hmm(), field(TRANSITIONS), given="y", **options).method
    for wrong in (TRANSITIONS + 1e-6 * np.eye(3), np.triu(TRANSITIONS)):
        report = equivalent(hmm(), field(wrong), given="y", **options)
        unrolled = hmm().unroll(60), field(wrong).unroll(60)
        assert_true_counterexample(report, *unrolled, engine=pgm.JunctionTree)


def complete_graph(pair):
    units = [pgm.Discrete(f"s{n}", 2) for n in range(45)]
    return model(*(pgm.potential(ends, pair) for ends in itertools.combinations(units, 2)))


def test_over_budget_is_never_called_equivalent():
    coupling = np.array([[1.1, 1.0], [1.0, 1.1]])
    plain = complete_graph(coupling)
    assert "cancel" in assert_equivalent(plain, complete_graph(3 * coupling)).method
    # They differ, but by so little at a typical assignment that no sample shows it.
    nearly = complete_graph(coupling * (1 + 1e-11 * np.eye(2)))
    report = equivalent(plain, nearly, samples=200)
    assert (report.verdict, report.samples) == ("not refuted", 200)
    assert "over budget" in str(report)
    with pytest.raises(AssertionError, match="Not refuted"):
        assert_equivalent(plain, nearly, samples=2)


def test_odds_refute_models_that_cannot_be_normalized():
    models = [complete_graph([[1.0, 1.0], [1.0, weight]]) for weight in (1.1, 1.1001)]
    example = equivalent(*models, samples=20).counterexample
    for network, claimed in zip(models, example.log_probabilities, strict=True):
        weigh = pgm.verify.Enumeration(network).log_evidence
        assert claimed == pytest.approx(weigh(example.assignment) - weigh(example.baseline))


def test_the_report_shows_its_method_and_counterexample():
    report = equivalent(coin(), coin(p=[0.4, 0.6]))
    for text in (str(report), report._repr_html_()):
        for part in ("Different", "junction-tree", "0.288", "a=no", "0.3", "0.4"):
            assert part in text
    assert report.counterexample.probabilities == pytest.approx((0.3, 0.4))
    assert equivalent(coin(), coin(p=[0.4, 0.6]), tol=0.3)


@pytest.mark.parametrize(
    ("b", "options", "words"),
    [
        (coin(B), {}, "share no variable.*a.*b"),
        (coin(pgm.Discrete("a", 2)), {}, r"'a' has the states \['no', 'yes'\].*\['0', '1'\]"),
        (model(pgm.conditional(pgm.Real("a"), pgm.LinearGaussian(0.0, None, 1.0))), {}, "Real"),
        (coin(), {"over": ["aa"]}, "Did you mean 'a'"),
        (coin(), {"given": ["a"]}, "nothing to compare"),
        (coin(), {"names": {"a": "c"}}, "no variable 'c'"),
        (coin(), {"states": {"a": {"no": "yes"}}}, "one to one"),
        (coin(), {"tol": float("nan")}, "tol"),
        (coin(), {"samples": 0}, "samples"),
        (coin().graph, {}, "second argument is a Graph"),
        (hmm(), {}, "share no variable"),
        (model(pgm.potential([A], [1, 0]), pgm.potential([A], [0, 1])), {}, "no distribution"),
        (coin(Z, START), {"names": {"a": "z"}}, "states"),
    ],
)
def test_bad_input(b, options, words):
    with pytest.raises(pgm.PgmError, match=words):
        equivalent(coin(), b, **options)


def test_hard_constraints_that_are_too_wide_to_sample_are_not_refuted():
    exclusive = np.array([[1.0, 1.0], [1.0, 0.0]])
    a, b = complete_graph(exclusive), complete_graph(exclusive * [[1.0, 2.0], [2.0, 1.0]])
    report = equivalent(a, b, samples=10)
    assert (report.verdict, report.samples) == ("not refuted", 0)
