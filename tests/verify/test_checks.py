"""The checks pass what is right, and catch and shrink each planted fault."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import Phase, find, settings
from hypothesis import strategies as st

import pgm
import pgm_models
from pgm.strategies import bayesian_networks, hybrid_networks, slice_graphs
from pgm.verify import (
    CheckError,
    Enumeration,
    check_engine,
    check_family,
    check_sampler,
    equivalent,
)
from pgm_models.reductions import hmm_to_boltzmann_chain

REGRESSORS = [pgm.Input("x", 2), pgm.Discrete("d", 3)]
Y = pgm.Real("y")


class Exponential(pgm.Family):
    def __init__(self, rate=None):
        super().__init__(rate=rate)

    def shapes(self, signature):
        return {"rate": pgm.Shape((1,), "nonnegative")}

    def log_prob(self, params, y, x):
        return np.where(y >= 0, np.log(params["rate"]) - params["rate"] * y, -np.inf)[:, 0]

    def sample(self, params, x, rng):
        return rng.exponential(1 / params["rate"], (len(x), 1))

    def gradient(self, params, y, x, weights):
        return {"rate": weights @ (1 / params["rate"] - y)}

    def update(self, params, y, x, weights):
        return {"rate": weights.sum() / (weights @ y)}


class DroppedNormalizer(Exponential):
    def log_prob(self, params, y, x):
        return super().log_prob(params, y, x) - np.log(params["rate"])


class RateForScale(Exponential):
    def sample(self, params, x, rng):
        return rng.exponential(params["rate"], (len(x), 1))


class WrongSign(Exponential):
    def gradient(self, params, y, x, weights):
        return {"rate": -super().gradient(params, y, x, weights)["rate"]}


class IgnoredWeights(Exponential):
    def update(self, params, y, x, weights):
        return {"rate": 1 / y.mean(axis=0)}


class UncorrelatedDraws(pgm.LinearGaussian):
    def sample(self, params, x, rng):
        return super().sample(
            {**params, "covariance": np.diag(np.diag(params["covariance"]))}, x, rng
        )


@pytest.mark.parametrize(
    ("family", "child", "inputs"),
    [
        (Exponential(), Y, []),
        (pgm.Table(), pgm.Discrete("y", 3), []),
        (pgm.LinearGaussian(), pgm.Real("y", 2), REGRESSORS),
        (pgm.LinearGaussian(structure="diag"), Y, []),
        (pgm.Poisson(), pgm.Count("y", 2), []),
        (pgm.Poisson(), pgm.Count("y", 5), []),
        (pgm.Bernoulli(), pgm.Count("y", 2), []),
        (pgm.Softmax(), pgm.Discrete("y", 3), REGRESSORS),
        (pgm.GLM("gamma"), Y, REGRESSORS),
        (pgm.GLM("gamma"), pgm.Real("y", 2), REGRESSORS),
        (pgm.GLM("poisson"), pgm.Count("y"), REGRESSORS),
        (pgm.MLP((3,)), Y, REGRESSORS),
        (pgm.NoisyOr(), pgm.Discrete("y", 2), [pgm.Discrete("a", 2), pgm.Discrete("b", 2)]),
        (pgm.LogLinear(), [pgm.Discrete("y", 2), pgm.Discrete("z", 3)], REGRESSORS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_correct_families_pass(family, child, inputs):
    passed = check_family(family, child, inputs, examples=settings().max_examples // 10)
    assert "gradient matches finite differences" in passed.counts
    assert ("the density normalizes" in passed.counts) == family.directed


@pytest.mark.parametrize(
    ("family", "child", "words"),
    [
        (DroppedNormalizer(), Y, "total is"),
        (RateForScale(), Y, "sample gives"),
        (WrongSign(), Y, "finite differences"),
        (IgnoredWeights(), Y, "update lowered"),
        (UncorrelatedDraws(), pgm.Real("y", 2), "one side of their medians"),
    ],
)
def test_faulty_families_fail(family, child, words):
    with pytest.raises(CheckError, match=words) as caught:
        check_family(family, child)
    assert "params = {" in str(caught.value)


def with_blocks(network, change):
    return network.with_parameters({key: change(key, v) for key, v in network.parameters.items()})


def transposed(table):
    rows = table.T if table.ndim == 2 and len(table) == len(table.T) else table
    return (rows + 1e-300) / (rows + 1e-300).sum(axis=-1, keepdims=True)


def test_an_engine_that_transposes_transitions_is_caught_and_shrunk():
    def engine(network):
        return Enumeration(with_blocks(network, lambda key, table: transposed(table)))

    with pytest.raises(CheckError, match="enumeration gives") as caught:
        check_engine(engine, slice_graphs())
    assert len(caught.value.example["model"].variables) == 1


def test_the_failing_example_can_be_pasted():
    class Forgetful(Enumeration):
        def query(self, evidence):
            return super().query(dict(list(evidence.items())[:1]))

    with pytest.raises(CheckError) as caught:
        check_engine(Forgetful, bayesian_networks())
    pasted = {"pgm": pgm}
    exec(str(caught.value).split("\n", 1)[1], pasted)
    assert len(pasted["model"].variables) == len(pasted["evidence"]) == 2
    assert equivalent(pasted["model"], caught.value.example["model"])


def test_an_engine_that_crashes_or_misses_the_mode_fails():
    class Greedy(Enumeration):
        def most_probable(self, evidence):
            posterior = self.query(evidence)
            guess = {name: posterior[name].states[posterior[name].argmax()] for name in posterior}
            return pgm.Explanation(guess, super().most_probable(evidence).log_probability)

    # The likeliest state of each variable is the first, and the likeliest pair is neither's.
    pair = [pgm.Discrete(name, 3) for name in "ab"]
    split = pgm.Model(pgm.Graph([pgm.potential(pair, [[3, 3, 0], [3, 0, 0], [0, 0, 4]])]))
    with pytest.raises(CheckError, match="log probability of"):
        check_engine(Greedy, st.just(split), examples=300)
    with pytest.raises(CheckError, match="ZeroDivisionError"):
        check_engine(lambda network: 1 / 0)


@pytest.mark.parametrize("fault", [np.transpose, np.negative], ids=["transposed", "wrong sign"])
def test_a_faulty_reduction_is_caught_and_shrunk(fault):
    def is_refuted(hmm):
        chain = hmm_to_boltzmann_chain(hmm)
        key = chain.graph.bindings[0]["weights"].key
        faulty = chain.with_parameters({key: fault(chain.parameters[key])})
        return equivalent(hmm, faulty, steps=3).verdict == "different"

    brief = settings(phases=[Phase.generate, Phase.shrink])
    smallest = find(pgm_models.strategies.hmms(zeros=False), is_refuted, settings=brief)
    assert smallest.variables.sizes.max() == 2


def gibbs_step(power):
    """Redraws one variable from its full conditional, raised to `power`."""

    def step(network, evidence, state, rng):
        name = rng.choice(list(state))
        states = network.variables[name].states
        logs = np.zeros(len(states))
        for scope, table in pgm.verify.factor_tables(network):
            known = evidence | state
            logs += table[
                tuple(slice(None) if v.name == name else v.index(known[v.name]) for v in scope)
            ]
        weights = np.exp(power * (logs - logs.max()))
        return state | {name: rng.choice(states, p=weights / weights.sum())}

    return step


def test_the_joint_distribution_test_tells_a_tempered_sampler_from_a_right_one():
    assert check_sampler(gibbs_step(1), draws=300, examples=8).counts["moves"]
    with pytest.raises(CheckError, match="entered the event") as caught:
        check_sampler(gibbs_step(3), bayesian_networks(max_variables=3, extreme=False), draws=400)
    assert len(caught.value.example["model"].variables) == 1


def test_a_sampler_of_real_variables_and_one_that_never_moves():
    def shrinking(network, evidence, state, rng):
        return {name: 0.5 * value for name, value in state.items()}

    with pytest.raises(CheckError, match="entered the event"):
        check_sampler(shrinking, hybrid_networks(max_discrete=0, max_real=1, max_dim=1), draws=300)
    with pytest.raises(CheckError, match="never changed"):
        check_sampler(lambda network, evidence, state, rng: state, draws=100, examples=2)


def test_bad_arguments():
    with pytest.raises(pgm.ModelError, match="instance"):
        check_family(Exponential, Y)
    with pytest.raises(pgm.ModelError, match="Discrete"):
        check_family(pgm.Table(), Y)
    with pytest.raises(pgm.DataError, match="examples"):
        check_engine(Enumeration, examples=0)
    with pytest.raises(pgm.DataError, match="draws"):
        check_sampler(gibbs_step(1), draws=5)


def test_without_hypothesis_the_checks_name_the_extra():
    code = "import sys, pgm; sys.modules['hypothesis'] = None\n"
    code += "pgm.verify.equivalent; pgm.verify.check_family"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (
        "check_family needs Hypothesis. Install it: pip install 'pgm-engine[test]'" in result.stderr
    )
