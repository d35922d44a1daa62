"""Checks an inference engine against enumeration."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from hypothesis import strategies as st

from pgm.arguments import number_below
from pgm.graph.model import Model
from pgm.infer.marginal import RealMarginal
from pgm.infer.posterior import Posterior
from pgm.strategies.networks import bayesian_networks, markov_networks
from pgm.strategies.observations import data_with_gaps, possible_evidence
from pgm.verify.checks.search import Passed, check_models, name_of, require, search
from pgm.verify.enumeration import Enumeration


def check_engine(
    engine: Callable[[Model], Any],
    models: st.SearchStrategy[Model | tuple[Model, Any]] | None = None,
    *,
    tol: float = 1e-9,
    soft: bool = True,
    examples: int = 100,
    seed: int = 0,
) -> Passed:
    """Compare an engine's answers with `Enumeration`'s on random models and evidence.

    `query(evidence)[name]` is checked, with `log_evidence` if the posterior has one and does not
    call itself approximate. So are `most_probable` and `query_cases` if the engine has them, and
    `query_sequence` for slice graphs.

    Args:
        engine: Makes an engine from a model, as the class `pgm.JunctionTree` does.
        models: A strategy for small models, or pairs of one and its data as from `grouped_tables`.
            By default, Bayesian and Markov networks.
        tol: The largest error in a probability, or relative error in a moment or log.
        soft: Whether evidence may be soft.
        examples: How many models to try.
        seed: Chooses them.

    Raises:
        CheckError: An `AssertionError` with the smallest failing model and evidence found.
        UnsupportedError: If enumeration itself cannot integrate a hidden real variable out.
    """
    check_models(models)
    number_below("tol", tol)

    @st.composite
    def problems(draw: st.DrawFn) -> dict[str, Any]:
        model = draw(bayesian_networks() | markov_networks() if models is None else models)
        if isinstance(model, tuple):
            return {"model": model[0], "data": model[1]}
        if model.graph.is_slice:
            return {"model": model, "data": draw(data_with_gaps(model, max_rows=3))}
        evidence = draw(possible_evidence(model, soft=soft))
        return {"model": model, "evidence": evidence, "data": draw(data_with_gaps(model))}

    def check(model: Model, data: Any, evidence: Any = None) -> Iterator[str]:
        ours, reference = engine(model), Enumeration(model)
        if evidence is None:
            query = "query_sequence" if model.graph.is_slice else "query_cases"
            require_same_posterior(getattr(ours, query)(data), getattr(reference, query)(data), tol)
            yield query
            return
        require_same_posterior(ours.query(evidence), reference.query(evidence), tol)
        yield "query"
        if hasattr(ours, "most_probable"):
            require_best(ours.most_probable(evidence), reference, evidence, tol)
            yield "most_probable"
        if hasattr(ours, "query_cases"):
            require_same_posterior(ours.query_cases(data), reference.query_cases(data), tol)
            yield "query_cases"

    return search(name_of(engine), problems(), check, examples, seed)


def require_same_posterior(
    found: Any, expected: Posterior, tol: float, keys: Iterable[Any] | None = None
) -> None:
    """The log evidence, and the belief for each key (by default each variable), must agree."""
    for key in expected if keys is None else keys:
        ours, truth = found[key], expected[key]
        if isinstance(truth, RealMarginal):
            _require_close(f"The mean of {key!r}", ours.mean, truth.mean, tol)
            _require_close(f"The covariance of {key!r}", ours.covariance, truth.covariance, tol)
        else:
            _require_close(f"The posterior of {key!r}", ours, truth, tol)
    if getattr(found, "exact", True) and getattr(found, "log_evidence", None) is not None:
        _require_close("log_evidence", found.log_evidence, expected.log_evidence, tol)


def require_best(found: Any, reference: Enumeration, evidence: Any, tol: float) -> None:
    """An explanation must keep the evidence and be as good as the best; ties may go either way."""
    best = reference.most_probable(evidence)
    _require_close("The best log probability", found.log_probability, best.log_probability, tol)
    variables = reference.model.variables
    assignment = {name: found.assignment[name] for name in variables.names}
    score = reference.log_evidence(assignment)
    for name, finding in evidence.items():
        if isinstance(finding, str):
            require(assignment[name] == finding, f"most_probable changed the evidence {name!r}.")
        elif variables.sizes[variables.number(name)]:
            likelihood = finding[variables[name].index(assignment[name])]
            score += np.log(likelihood) if likelihood else -np.inf
    _require_close(f"The log probability of {assignment}", score, best.log_probability, tol)


def _require_close(what: str, found: Any, expected: Any, tol: float) -> None:
    found, expected = np.asarray(found, dtype=np.float64), np.asarray(expected)
    close = found.shape == expected.shape and np.all(
        np.abs(found - expected) <= tol * np.maximum(np.abs(expected), 1.0)
    )
    require(close, f"{what} is {found.tolist()}, but enumeration gives {expected.tolist()}.")
