"""The joint-distribution test for samplers, after Geweke (2004), "Getting it right"."""

from collections.abc import Callable, Iterator, Mapping
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
from hypothesis import strategies as st
from scipy.stats import binom

from pgm.arrays import Array, BoolArray
from pgm.data.encoding import encode
from pgm.errors import DataError
from pgm.graph.model import Model
from pgm.graph.variables import Discrete
from pgm.infer.ancestral import sample
from pgm.infer.exact.junction_tree import JunctionTree
from pgm.reference.cases import plain_value
from pgm.reference.density import Values, log_product
from pgm.strategies.graphs import subsets
from pgm.strategies.networks import bayesian_networks, markov_networks
from pgm.verify.checks.search import Passed, check_models, name_of, require, search

Step: TypeAlias = Callable[
    [Model, dict[str, Any], dict[str, Any], np.random.Generator], Mapping[str, Any]
]

#: The chance that a correct sampler fails on one model.
FALSE_ALARM = 1e-7


def check_sampler(
    step: Step,
    models: st.SearchStrategy[Model] | None = None,
    *,
    draws: int = 1000,
    examples: int = 20,
    seed: int = 0,
) -> Passed:
    """Test that a sampler leaves the joint distribution as it is.

    Everything is drawn exactly from the model, some of it is called evidence, and `step` moves the
    rest. If it is right, the result is again a draw from the model, so each event is entered as
    often as it is left. The draws are independent, so the test is exact however slowly the
    sampler mixes; it says nothing about that speed.

    Args:
        step: `step(model, evidence, state, rng)` returns new values for the variables in `state`.
            It may be one sweep of a Markov chain, or an exact sampler that ignores the old values.
        models: A strategy for plain models. By default, small Bayesian and Markov networks.
        draws: Calls of `step` for each model. Errors of about 5 / sqrt(draws) are caught.
        examples: How many models to try.
        seed: Chooses the models and the draws.

    Raises:
        CheckError: An `AssertionError` with the smallest failing model found.
    """
    if not isinstance(draws, int) or draws < 100:
        raise DataError(f"`draws` must be at least 100 for the test to have power, not {draws!r}.")
    check_models(models)
    small: dict[str, Any] = {"max_variables": 4, "extreme": False}
    source = bayesian_networks(**small) | markov_networks(**small) if models is None else models

    @st.composite
    def problems(draw: st.DrawFn) -> dict[str, Any]:
        model = draw(source)
        names = model.variables.names
        return {"model": model, "observed": draw(subsets(names, len(names) - 1))}

    def check(model: Model, observed: list[str]) -> Iterator[str]:
        rng = np.random.default_rng(seed)
        before, pilot = (_exact_draws(model, draws, rng) for _ in range(2))
        moved = []
        for row in range(draws):
            state = {v.name: plain_value(v, before[n][row]) for n, v in enumerate(model.variables)}
            evidence = {name: state.pop(name) for name in observed}
            new = step(model, dict(evidence), dict(state), rng)
            moved.append({name: new[name] for name in state} | evidence)
        after = _encoded(model, moved)
        impossible = np.flatnonzero(~(log_product(model, after, draws) > -np.inf)).tolist()
        require(not impossible, f"It drew the impossible {impossible and moved[impossible[0]]}.")
        _require_balance(_events(model, before, pilot), _events(model, after, pilot), draws)
        yield "keeps the joint distribution"
        if any((before[variable] != after[variable]).any() for variable in before):
            yield "moves"

    passed = search(name_of(step), problems(), check, examples, seed)
    require("moves" in passed.counts, f"{passed.subject} failed. It never changed the state.")
    return passed


def _exact_draws(model: Model, rows: int, rng: np.random.Generator) -> dict[int, Array]:
    if model.graph.is_directed:
        return _encoded(model, sample(model, rows, rng=rng))
    return _encoded(model, JunctionTree(model).sample(rows, rng=rng))


def _encoded(model: Model, frame: Any) -> dict[int, Array]:
    data = encode(model.graph, frame)
    discrete = np.flatnonzero(model.variables.sizes).tolist()
    require((data.codes[discrete] >= 0).all(), "It left a variable without a state.")
    return {**{variable: data.codes[variable] for variable in discrete}, **data.values}


def _events(model: Model, values: Values, pilot: Values) -> dict[str, BoolArray]:
    """Which rows lie in each event of one variable, and of two; `pilot` sets the thresholds."""
    single = {}
    for number, variable in enumerate(model.variables):
        if isinstance(variable, Discrete):
            for position, state in enumerate(variable.states):
                single[f"{variable.name}={state}"] = values[number] == position
            continue
        for entry in range(variable.width):
            name = f"{variable.name}[{entry}]"
            low, middle, high = np.quantile(pilot[number][:, entry], [0.15, 0.5, 0.85])
            column = values[number][:, entry]
            single[f"{name} <= {middle:.3g}"] = column <= middle
            single[f"{low:.3g} < {name} <= {high:.3g}"] = (low < column) & (column <= high)
    return single | {f"{a} and {b}": single[a] & single[b] for a, b in combinations(single, 2)}


def _require_balance(before: dict[str, BoolArray], after: dict[str, BoolArray], draws: int) -> None:
    """McNemar's exact test on each event, with Bonferroni's correction."""
    entered = np.array([(after[event] & ~before[event]).sum() for event in before])
    left = np.array([(before[event] & ~after[event]).sum() for event in before])
    chances = 2 * binom.cdf(np.minimum(entered, left), entered + left, 0.5)
    worst = int(np.argmin(chances))
    require(
        chances[worst] * len(chances) >= FALSE_ALARM,
        f"In {draws} exact draws it entered the event {list(before)[worst]} {entered[worst]} times "
        f"and left it {left[worst]} times. A correct sampler does both equally often "
        f"(p = {chances[worst]:.1g}).",
    )
