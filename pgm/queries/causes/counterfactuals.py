"""What would have happened, given what did."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pgm.data.columns import is_soft, name_of
from pgm.data.encoding import by_name
from pgm.display import Summarized, Summary
from pgm.errors import ImpossibleEvidenceError, UnsupportedError
from pgm.graph.decisions import require_no_decisions
from pgm.graph.model import Model
from pgm.graph.variables import Count, Discrete, Input, Variable
from pgm.infer.exact.junction_tree import JunctionTree
from pgm.infer.marginal import Marginal, labelled
from pgm.queries.arguments import require_model, require_one_case
from pgm.queries.causes.twins import Twins

#: Bounds that leave no more than this share of the probability open have met.
_CLOSED = 1e-12


class Counterfactual(Summarized, Mapping[str, Any]):
    """The answer of `counterfactual`: index it by a variable, or by several for their joint.

    A distribution that the model does not determine is refused, and has `bounds` instead.
    """

    def __init__(self, model: Model, twins: Twins, evidence: Mapping[str, Any]) -> None:
        self._variables, self._twins, self._evidence = model.variables, twins, evidence
        self._engine = JunctionTree(twins.model)
        self._posterior = self._engine.query(evidence)

    def _asked(self, key: Any) -> tuple[list[Any], tuple[str, ...], list[str]]:
        """The variables, their names in the twin network, and their undetermined ancestors."""
        keys = key if isinstance(key, tuple | list) else [key]
        variables = [self._variables[self._variables.number(own)] for own in keys]
        names = tuple(self._twins.copies.get(v.name, v).name for v in variables)
        return variables, names, sorted({d for v in variables for d in self._twins.doubts[v.name]})

    def _weighed(
        self, doubts: Sequence[str], side: int, names: tuple[str, ...]
    ) -> tuple[Any, float]:
        """The belief under the least, or greatest, probabilities, and their total."""
        if not doubts:
            return self._posterior[names], 1.0
        if not self._twins.flags.keys() >= set(doubts):
            return None, math.inf if side else 0.0
        flags = {self._twins.flags[name][side].name: 1 for name in doubts}
        try:
            posterior: Any = self._engine.query({**self._evidence, **flags})
        except ImpossibleEvidenceError:
            return None, 0.0
        states = sum(math.log(self._variables[name].size) for name in doubts)
        log_mass = posterior.log_evidence - self._posterior.log_evidence + states
        return posterior[names], math.exp(min(log_mass, 700.0))

    def __getitem__(self, key: Any) -> Any:
        members = (
            None if isinstance(key, list) else self._variables.plate(getattr(key, "name", key))
        )
        if members and isinstance(first := self._variables[members[0]], Discrete):
            table = np.array([self[self._variables[member]] for member in members])
            return labelled(table, [replace(first, name=name_of(key))])
        variables, names, doubts = self._asked(key)
        belief, mass = self._weighed(doubts, 0, names)
        if mass < 1 - _CLOSED:
            if all(isinstance(variable, Discrete) for variable in variables):
                lower, upper = self.bounds(key)
                if (upper - lower).max() <= _CLOSED:
                    return lower
            raise UnsupportedError(
                f"The model does not determine what {', '.join(repr(v.name) for v in variables)} "
                f"would have been: the distribution of {', '.join(map(repr, doubts))} does not say "
                "how one case responds to other causes. Ask for `.bounds` of a discrete variable, "
                "or use NoisyOr, a table of zeros and ones with a parent for its noise, or a "
                "LinearGaussian whose covariance stays the same and which reads no block from an "
                "Input."
            )
        return labelled(np.asarray(belief), variables) if isinstance(belief, Marginal) else belief

    def bounds(self, key: Any) -> tuple[Marginal, Marginal]:
        """Probabilities between which each state's lies, whatever mechanisms are behind the tables.

        They are equal where the answer is determined, and need not be the tightest elsewhere.
        """
        variables, names, doubts = self._asked(key)
        for variable in (v for v in variables if not isinstance(v, Discrete)):
            raise UnsupportedError(f"{variable.name!r} is not discrete, so it has no bounds.")
        lower, upper = (
            np.full([v.size for v in variables], mass) if own is None else mass * np.asarray(own)
            for own, mass in (self._weighed(doubts, side, names) for side in (0, 1))
        )
        upper = np.minimum(upper, lower + (1 - lower.sum())).clip(lower)
        lower = np.maximum(lower, upper + (1 - upper.sum())).clip(max=upper)
        return labelled(lower, variables), labelled(upper, variables)

    def __contains__(self, key: object) -> bool:
        return key in self._variables

    def __iter__(self) -> Iterator[str]:
        return (v.name for v in self._variables if not isinstance(v, Input))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def summary(self) -> Summary:
        rows = ((name, self._described(self._variables[name])) for name in self)
        return Summary("Counterfactual", ["variable", "would have been"], rows)

    def _described(self, variable: Variable) -> str:
        try:
            if not isinstance(variable, Discrete):
                belief = self[variable]
                return ", ".join(map("{:.6g} ± {:.3g}".format, belief.mean, belief.sd))
            ends = zip(variable.states, *np.round(self.bounds(variable), 14), strict=True)
        except UnsupportedError:
            return "unknown"
        return ", ".join(
            f"{s} {a:.4g}" + f" to {b:.4g}" * bool(b - a > _CLOSED) for s, a, b in ends
        )


def counterfactual(model: Model, evidence: Any, do: Any) -> Counterfactual:
    """The distribution that the case with this `evidence` would have had, had `do` been set.

    It is exact through tables of zeros and ones, `NoisyOr` and `LinearGaussian`, and through any
    conditional about whose child and descendants there is no evidence.

    Args:
        do: As for `pgm.queries.do`.
    """
    graph = require_model(model).graph
    require_no_decisions(graph)
    require_one_case(graph, "A counterfactual is about")
    facts, settings = by_name(graph, evidence), by_name(graph, do)
    same = {
        name
        for name in settings.keys() & facts.keys()
        if _is_same(graph.variables[name], settings[name], facts[name])
    }
    twins = Twins(model, do, same, set(facts))
    # The engine takes a count as a parent only if it is observed.
    counts = (name for name in settings.keys() - same if isinstance(graph.variables[name], Count))
    return Counterfactual(model, twins, facts | {twins.copies[n].name: settings[n] for n in counts})


def _is_same(variable: Variable, setting: Any, finding: Any) -> bool:
    if not isinstance(variable, Discrete):
        return np.array_equal(np.ravel(setting), np.ravel(finding))
    is_hard = not (is_soft(setting) or is_soft(finding))
    return is_hard and variable.index(setting) == variable.index(finding)
