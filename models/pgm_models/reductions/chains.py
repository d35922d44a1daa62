"""Reductions to and from hidden Markov models."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pgm
from pgm_models.reductions.reading import carried, checked_graph, latent_root, with_transition

_MAX_PRODUCT_STATES = 4096


def hmm_to_boltzmann_chain(hmm: pgm.Model) -> pgm.Model:
    """The Boltzmann chain whose weights are the HMM's log probabilities.

    Its partition function is 1 at every length, and zeros become hard constraints. Emissions that
    are not tables stay conditionals.

    A chain has p(z, y) ∝ exp(start[z[0]] + sum of A[z[t-1], z[t]] + sum of B[z[t], y[t]]).
    """
    checked_graph(hmm, "an HMM", is_slice=True)
    return pgm.verify.moral_network(hmm)


def boltzmann_chain_to_hmm(chain: pgm.Model, steps: int) -> pgm.Model:
    """The HMM, unrolled over `steps` steps, that has a Boltzmann chain's distribution.

    With b[t, i] the total weight of all that follows state i at step t, its transitions are
    exp(A[i, j]) b[t, j] normalized over j. They vary with t, since b does.
    """
    graph = checked_graph(chain, "a Boltzmann chain", is_slice=True)
    states = {variable.name for variable in carried(graph)}
    declared = graph.variables.groups
    states_first = sorted(declared, key=lambda group: not _is_among(group, states))
    filled = chain.to_graph()
    ordered = pgm.Graph(filled.repeated, initial=filled.initial, variables=states_first)
    unrolled = pgm.Model(ordered).unroll(steps)
    return pgm.verify.directed_network(unrolled, unrolled.variables.names)


def _is_among(group: pgm.Variable | pgm.Plate, names: set[str]) -> bool:
    members = group if isinstance(group, pgm.Plate) else [group]
    return any(member.constant or member.name in names for member in members)


def mixture_to_hmm(mixture: pgm.Model) -> pgm.Model:
    """The HMM whose start and every transition row are the mixing weights.

    Its steps are independent cases of the mixture, as in `mixture.unroll(steps)`.
    """
    graph = checked_graph(mixture, "a mixture", is_slice=False)
    root = latent_root(graph, pgm.Discrete, "a mixture")
    component, weights = graph.factors[root].scope[0], np.exp(mixture.log_table(root)[0])
    rows = pgm.Table(np.tile(weights, (len(weights), 1)))
    return with_transition(mixture, root, pgm.conditional(component, rows, switch=[component.prev]))


def factorial_to_product_hmm(model: pgm.Model, name: str = "z") -> pgm.Model:
    """The HMM with one state variable, `name`, for the joint state of all the chains.

    Its states list theirs in row-major order, so independent chains give the Kronecker product of
    their transition matrices. Coupled chains work too.

    Each joint state's mean is the sum of the chains' contributions.
    """
    graph = checked_graph(model, "a factorial HMM", is_slice=True)
    chains = [variable for variable in carried(graph) if isinstance(variable, pgm.Discrete)]
    count = math.prod(chain.size for chain in chains)
    if not chains or graph.lag > 1 or not graph.is_directed or count > _MAX_PRODUCT_STATES:
        raise pgm.ModelError(
            f"A product HMM needs directed first-order discrete chains with at most "
            f"{_MAX_PRODUCT_STATES} joint states; this model has {len(chains)} chains, lag "
            f"{graph.lag} and {count} joint states."
        )
    if name in graph.variables.names and graph.variables[name] not in chains:
        raise pgm.ModelError(f"The model already has a variable {name!r}. Choose another name.")
    joint = pgm.Discrete(name, count)
    columns = np.unravel_index(np.arange(count), [chain.size for chain in chains])
    states = dict(zip(map(graph.variables.number, chains), columns, strict=True))
    start, transitions = np.zeros(count), np.zeros((count, count))
    repeated: list[pgm.Factor] = []
    initial: list[pgm.Factor] = []
    for instance in graph.instances():
        factor, span = graph.factors[instance.factor], graph.spans[instance.factor]
        if instance.variables[-1] not in states:
            emission = _emission(model, instance, joint, states)
            (repeated if instance.factor < len(graph.repeated) else initial).append(emission)
            continue
        if not states.keys() >= set(instance.variables):
            raise pgm.ModelError(f"{factor.name} has a parent that is no chain. Remove that arc.")
        table = model.log_table(instance.factor)[0 if factor.shared else instance.copy]
        slots = zip(instance.variables, instance.lags, strict=True)
        logs = table[tuple(states[v][:, None] if lag else states[v] for v, lag in slots)]
        start = start + logs if 0 in span else start
        transitions = transitions + logs if 1 in span else transitions
    move = pgm.conditional(joint, pgm.Table(np.exp(transitions)), switch=[joint.prev])
    begin = pgm.conditional(joint, pgm.Table(np.exp(start)))
    return pgm.Model(pgm.Graph([move, *repeated], initial=[begin, *initial]))


def _emission(
    model: pgm.Model, instance: Any, joint: pgm.Discrete, states: Mapping[int, NDArray[Any]]
) -> pgm.Factor:
    """One copy of a factor, with a parameter set for each joint state of the chains."""
    factor, variables = model.graph.factors[instance.factor], model.variables
    slots = list(zip(instance.variables[:-1], instance.lags, strict=False))
    child, copy = variables[instance.variables[-1]], 0 if factor.shared else instance.copy
    is_linear = factor.family.has("linear_gaussian")
    selecting = len(slots) if factor.is_table or is_linear else len(factor.switches)
    if instance.factor in model.graph.reading:
        raise pgm.ModelError(f"{factor.name} reads a block from the data. Give it values instead.")
    for at, (parent, lag) in enumerate(slots):
        if factor.when or (
            variables.sizes[parent] and (lag or parent not in states or at >= selecting)
        ):
            raise pgm.ModelError(
                f"{factor.name} cannot be written with one state variable: its discrete parents "
                "must be the chains' current states, and switches unless it is linear-Gaussian."
            )

    def rows(array: NDArray[Any], parents: list[tuple[int, int]]) -> NDArray[Any]:
        return np.asarray(array[(np.full(joint.size, copy), *(states[v] for v, _ in parents))])

    if factor.is_table:
        table = np.exp(rows(model.log_table(instance.factor), slots))
        return pgm.conditional(child, pgm.Table(table), switch=[joint])
    numbers = np.arange(factor.set_count).reshape(-1, *factor.switch_shape)
    chosen = rows(numbers, slots[: len(factor.switches)])
    sets = {name: block[chosen] for name, block in model.sets(instance.factor).items()}
    regressors = slots[len(factor.switches) :]
    inputs = [variables[v].lagged(lag) for v, lag in regressors if v not in states]
    if not is_linear:
        family = type(factor.family)(**factor.family.settings(), **sets)
        return pgm.conditional(child, family, switch=[joint], inputs=inputs)
    mean, weights, covariance = factor.family.linear_gaussian(sets)
    coded = [states.get(v, np.zeros((joint.size, variables[v].width))) for v, _ in regressors]
    mean = mean + np.einsum("sdw,sw->sd", weights, factor.design(coded, joint.size))
    is_real = [v not in states for v, _ in regressors for _ in range(variables[v].width)]
    gaussian = pgm.LinearGaussian(mean, weights[:, :, np.array(is_real, dtype=bool)], covariance)
    return pgm.conditional(child, gaussian, switch=[joint], inputs=inputs)
