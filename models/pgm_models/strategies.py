"""Hypothesis strategies for the templates, with random parameters. They shrink to the smallest."""

from collections.abc import Callable
from typing import Any

import numpy as np

import pgm
import pgm_models

try:
    from hypothesis import strategies as st
except ModuleNotFoundError as error:
    if error.name != "hypothesis":
        raise
    raise ModuleNotFoundError(
        "pgm_models.strategies needs Hypothesis. Install it: pip install 'pgm-engine[test]'",
        name=error.name,
    ) from None

__all__ = [
    "belief_nets",
    "boltzmann_chains",
    "boltzmann_machines",
    "expert_trees",
    "factor_analysers",
    "factorial_hmms",
    "gaussian_hmms",
    "gaussian_mixtures",
    "hmms",
    "linear_dynamical_systems",
]

_COVARIANCE_TYPES = st.sampled_from(["full", "diag", "spherical", "tied"])


def _sizes(most: int) -> st.SearchStrategy[int]:
    """Two is the simplest, since one hides most faults."""
    if most < 1:
        raise pgm.DataError(f"A strategy's largest size must be at least 1, not {most}.")
    return st.sampled_from([*range(2, most + 1), 1])


def _filled(
    template: Callable[..., pgm.Graph], *arguments: st.SearchStrategy[Any], zeros: bool = False
) -> st.SearchStrategy[pgm.Model]:
    graphs = st.tuples(*arguments).map(lambda drawn: template(*drawn))
    return graphs.flatmap(lambda graph: pgm.strategies.models_of(graph, zeros=zeros))


def hmms(
    *, max_states: int = 3, max_symbols: int = 3, zeros: bool = True
) -> st.SearchStrategy[pgm.Model]:
    """`categorical_hmm`s. With `zeros`, some starts, moves and emissions are impossible."""
    return _filled(pgm_models.categorical_hmm, _sizes(max_states), _sizes(max_symbols), zeros=zeros)


def gaussian_hmms(
    *, max_states: int = 3, max_dim: int = 2, zeros: bool = True
) -> st.SearchStrategy[pgm.Model]:
    """`gaussian_hmm`s of every covariance type."""
    sizes = _sizes(max_states), _sizes(max_dim)
    return _filled(pgm_models.gaussian_hmm, *sizes, _COVARIANCE_TYPES, zeros=zeros)


def factorial_hmms(
    *, max_chains: int = 3, max_states: int = 3, max_dim: int = 2, zeros: bool = True
) -> st.SearchStrategy[pgm.Model]:
    """`factorial_hmm`s."""
    sizes = _sizes(max_chains), _sizes(max_states), _sizes(max_dim)
    return _filled(pgm_models.factorial_hmm, *sizes, zeros=zeros)


def gaussian_mixtures(
    *, max_components: int = 3, max_dim: int = 3, zeros: bool = True
) -> st.SearchStrategy[pgm.Model]:
    """`gaussian_mixture`s of every covariance type."""
    sizes = _sizes(max_components), _sizes(max_dim)
    return _filled(pgm_models.gaussian_mixture, *sizes, _COVARIANCE_TYPES, zeros=zeros)


def boltzmann_chains(
    *, max_states: int = 3, max_symbols: int = 3, zeros: bool = True
) -> st.SearchStrategy[pgm.Model]:
    """`boltzmann_chain`s. Their hard constraints always leave a sequence of every length."""
    return _filled(pgm_models.boltzmann_chain, _sizes(max_states), _sizes(max_symbols), zeros=zeros)


def boltzmann_machines(*, max_units: int = 5) -> st.SearchStrategy[pgm.Model]:
    """`boltzmann_machine`s in either coding, with some links absent."""

    def machine(units: int, coding: str, kept: list[bool]) -> pgm.Graph:
        pairs = np.transpose(np.triu_indices(units, 1))
        links = pairs[np.resize(kept, len(pairs))]
        return pgm_models.boltzmann_machine(units, links=links, coding=coding)

    kept = st.lists(st.sampled_from([True, True, False]), min_size=1, max_size=10)
    return _filled(machine, _sizes(max_units), st.sampled_from(["binary", "spin"]), kept)


def belief_nets(*, max_layers: int = 3, max_units: int = 3) -> st.SearchStrategy[pgm.Model]:
    """`sigmoid_belief_net`s with from two to `max_layers` layers of units."""
    layers = st.lists(_sizes(max_units), min_size=2, max_size=max_layers)
    return _filled(pgm_models.sigmoid_belief_net, layers)


def factor_analysers(*, max_factors: int = 2, max_dim: int = 4) -> st.SearchStrategy[pgm.Model]:
    """`factor_analysis` models."""
    return _filled(pgm_models.factor_analysis, _sizes(max_factors), _sizes(max_dim))


def linear_dynamical_systems(
    *, max_state_dim: int = 2, max_dim: int = 2
) -> st.SearchStrategy[pgm.Model]:
    """`linear_dynamical_system`s, stable or not."""
    return _filled(pgm_models.linear_dynamical_system, _sizes(max_state_dim), _sizes(max_dim))


def expert_trees(*, max_experts: int = 5, max_inputs: int = 2) -> st.SearchStrategy[pgm.Model]:
    """`mixture_of_experts` trees of any shape, with linear-Gaussian experts."""
    shapes = st.recursive(
        st.none(), lambda below: st.lists(below, min_size=2, max_size=3), max_leaves=max_experts
    )
    return _filled(pgm_models.mixture_of_experts, _sizes(max_inputs), shapes)
