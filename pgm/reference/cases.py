"""One case, solved by listing every configuration of its hidden discrete variables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pgm.arrays import Array, FloatArray, safe_log
from pgm.data.encoded import Data
from pgm.errors import BudgetError, UnsupportedError
from pgm.graph.graph import Graph, Instance
from pgm.graph.model import Model
from pgm.graph.variables import Real
from pgm.infer.marginal import RealMarginal
from pgm.infer.posterior import Explanation
from pgm.reference.dense import LOG_TWO_PI, DenseGaussian, linear_system
from pgm.reference.density import conditionals, configurations, log_product
from pgm.reference.tables import log_sum


@dataclass(frozen=True, eq=False)
class Solved:
    """The possible configurations, their log weights, and the Gaussian of each.

    `values` holds the discrete variables, and the observed ones that are not in `gaussian`.
    """

    graph: Graph
    values: dict[int, Array]
    log_weights: FloatArray
    gaussian: DenseGaussian

    @cached_property
    def log_evidence(self) -> float:
        return float(log_sum(self.log_weights))

    @cached_property
    def _probabilities(self) -> FloatArray:
        weights = np.exp(self.log_weights - self.log_weights.max())
        return np.asarray(weights / weights.sum())

    def table(self, variables: Sequence[int]) -> FloatArray:
        """The joint posterior of discrete variables."""
        shape = tuple(self.graph.variables.sizes[list(variables)].tolist())
        cells = np.ravel_multi_index([self.values[variable] for variable in variables], shape)
        return np.bincount(cells, self._probabilities, math.prod(shape)).reshape(shape)

    def moments(self, variables: Sequence[int]) -> RealMarginal:
        """The joint posterior mean and covariance of real variables."""
        self._require(variables)
        gaussian, weights = self.gaussian, self._probabilities
        means = [
            gaussian.mean[:, gaussian.entries[v]] if v in gaussian.entries else self.values[v]
            for v in variables
        ]
        random = np.repeat([v in gaussian.entries for v in variables], [m.shape[1] for m in means])
        at = gaussian.positions([v for v in variables if v in gaussian.entries])
        joined = np.concatenate(means, axis=1)
        mean = weights @ joined
        covariance = (joined - mean).T * weights @ (joined - mean)
        within = np.tensordot(weights, gaussian.covariance, 1)
        covariance[np.ix_(random, random)] += within[np.ix_(at, at)]
        return RealMarginal(mean, covariance)

    def mode(self, data: Data) -> Explanation:
        """The joint mode of all hidden variables, discrete and real."""
        self._require(range(len(self.graph.variables)))
        gaussian = self.gaussian
        hidden = np.isnan(_observed(gaussian, data))
        spread = gaussian.covariance[:, hidden][:, :, hidden]
        peaks = self.log_weights - 0.5 * (np.linalg.slogdet(spread)[1] + hidden.sum() * LOG_TWO_PI)
        best = int(np.argmax(peaks))
        assignment: dict[str, Any] = {}
        for number, variable in enumerate(self.graph.variables):
            if number in gaussian.entries:
                value = gaussian.mean[best, gaussian.entries[number]]
            else:
                value = self.values[number][best]
            assignment[variable.name] = plain_value(variable, value)
        return Explanation(assignment, float(peaks[best]))

    def _require(self, variables: Sequence[int]) -> None:
        for variable in variables:
            if variable not in self.values and variable not in self.gaussian.entries:
                raise _no_closed_form(self.graph, variable)


def plain_value(variable: Any, value: Any) -> Any:
    """A state's name, a scalar, or a vector, as evidence gives them."""
    if hasattr(variable, "states"):
        return variable.states[int(value)]
    return float(value[0]) if variable.dim == 1 else np.array(value)


def solve(model: Model, data: Data, max_entries: int) -> Solved:
    """Solve the one row of `data` under a plain model."""
    graph, codes = model.graph, data.codes[:, 0]
    gaussians, linear, others = _partition(graph, data)
    sizes = {v: size for v, size in enumerate(graph.variables.sizes.tolist()) if size}
    hidden = {variable: size for variable, size in sizes.items() if codes[variable] < 0}
    width = sum(graph.variables[variable].width for variable in gaussians)
    if math.prod(hidden.values()) * max(width**2, 1) > max_entries:
        raise BudgetError(
            f"Enumeration would list 10^{sum(map(math.log10, hidden.values())):.1f} configurations "
            f"of {len(hidden)} hidden variables, with {width} real entries in each, which passes "
            f"max_entries={max_entries:,}. Raise it, observe more, or use pgm.JunctionTree."
        )
    values, rows = configurations(hidden)
    values |= {v: np.broadcast_to(codes[v], rows) for v in sizes if v not in hidden}
    values |= {
        variable: np.broadcast_to(value, (rows, value.shape[1]))
        for variable, value in data.values.items()
        if not np.isnan(value).any()
    }
    log_weights = log_product(model, values, rows, others)
    for variable, likelihood in data.likelihoods.items():
        log_weights += safe_log(likelihood[0])[values[variable]]
    possible = log_weights > -np.inf
    values = {v: value[possible] for v, value in values.items() if v not in gaussians}
    if not gaussians:
        rows = int(possible.sum())
        nothing = DenseGaussian({}, np.empty((rows, 0)), *np.empty((2, rows, 0, 0)))
        return Solved(graph, values, log_weights[possible], nothing)
    prior = linear_system(model, gaussians, linear, values, int(possible.sum())).gaussian()
    observed = _observed(prior, data)
    log_density, posterior = prior.given(~np.isnan(observed), observed[~np.isnan(observed)])
    return Solved(graph, values, log_weights[possible] + log_density, posterior)


def _observed(gaussian: DenseGaussian, data: Data) -> FloatArray:
    observed = np.full(gaussian.mean.shape[1], np.nan)
    for variable in gaussian.entries.keys() & data.values.keys():
        observed[gaussian.entries[variable]] = data.values[variable][0]
    return observed


def _partition(graph: Graph, data: Data) -> tuple[list[int], list[Instance], list[Instance]]:
    """The jointly Gaussian variables, their factors, and the factors to evaluate directly.

    Any other hidden value must be irrelevant to the evidence, and its conditional is left out.
    """
    known = set(np.flatnonzero(graph.variables.sizes).tolist())
    known |= {variable for variable, value in data.values.items() if not np.isnan(value).any()}
    others = [i for i in graph.instances() if not graph.factors[i.factor].directed]
    gaussians: list[int] = []
    linear = []
    for child, instances in conditionals(graph).items():
        parents = {parent for instance in instances for parent in instance.variables[:-1]}
        is_linear = all(graph.factors[i.factor].family.has("linear_gaussian") for i in instances)
        if (
            isinstance(graph.variables[child], Real)
            and is_linear
            and parents <= {*known, *gaussians}
        ):
            gaussians.append(child)
            linear += instances
        elif child in known or child in _with_observed_descendants(graph, data):
            others += instances
    for instance in others:
        for variable in set(instance.variables) - known:
            raise _no_closed_form(graph, variable)
    return gaussians, linear, others


def _with_observed_descendants(graph: Graph, data: Data) -> set[int]:
    """The variables that are at least partly observed, or that such a one depends on."""
    found = {*np.flatnonzero(data.codes[:, 0] >= 0).tolist(), *data.likelihoods}
    found |= {variable for variable, value in data.values.items() if not np.isnan(value).all()}
    size = -1
    while size < (size := len(found)):
        for instance in graph.instances():
            if not graph.factors[instance.factor].directed or instance.variables[-1] in found:
                found.update(instance.variables)
    return found


class NoClosedFormError(UnsupportedError):
    """A limit of the reference, which a check does not hold against what it tests."""


def _no_closed_form(graph: Graph, variable: int) -> UnsupportedError:
    return NoClosedFormError(
        f"Enumeration has no closed form for the hidden {graph.variables[variable].name!r}: it or "
        "a neighbour is not linear-Gaussian. Observe it, or use pgm.Gibbs."
    )
