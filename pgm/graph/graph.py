"""The graph: factors, their numbered variables, and their parameter blocks."""

from collections.abc import Iterable, Mapping
from dataclasses import FrozenInstanceError
from functools import cached_property
from typing import Any

import numpy as np

import pgm
from pgm.arrays import IntArray
from pgm.display import Summarized, Summary, as_typed
from pgm.errors import ModelError, PgmError
from pgm.graph.arcs import arcs, check_children, topological_order
from pgm.graph.decisions import Decision, Utility, check_utilities, children_of
from pgm.graph.factor_graph import FactorGraph, groups_of
from pgm.graph.factor_graph import Instance as Instance
from pgm.graph.factors import Factor, Start
from pgm.graph.registry import Variables
from pgm.graph.rewriting import renamed_parts, unrolled_parts
from pgm.graph.variables import Input, Plate, Variable
from pgm.threads import Recent

#: Up to this many factors and entries, `repr` is source code that rebuilds the value.
_MAX_SOURCE_FACTORS = 40
_MAX_SOURCE_ENTRIES = 4000
#: The moments of more regressors than this are too large to gather.
_MAX_MOMENTS = 2048


class Graph(FactorGraph, Summarized):
    """Factors over variables: a Bayesian network, a Markov network, or a mixture of both.

    A factor that names an earlier value, such as `z.prev`, makes the graph one slice of a
    sequence.

    Args:
        factors: Conditionals and potentials. A `Graph` among them is included whole.
        initial: How a slice starts: conditionals, `stationary(...)` or `diffuse(...)`.
        variables: Fixes the order of variables, and adds any that are in no factor.
        name: The network's name in files.
        labels: Display names by variable name.
        positions: Drawing positions by variable name.

    Attributes:
        factors: The repeated factors, then the initial ones.
        variables: Indexed by number or name.
        blocks: The parameter blocks by key.
        order: The numbers of the variables, parents first.
        decisions, utilities: The numbers of those nodes of an influence diagram.
        kept: What engines have derived from it.
    """

    def __init__(
        self,
        factors: Iterable["Factor | Graph"],
        *,
        initial: Iterable[Factor | Start] = (),
        variables: Iterable[Variable | Plate] = (),
        name: str = "",
        labels: Mapping[str, str] | None = None,
        positions: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        super().__init__(*_flatten(factors, initial, variables))
        self.name = name
        self.kept: Recent[Any] = Recent(16)
        self.labels = dict(labels or {})
        self.positions = dict(positions or {})
        self.decisions, self.utilities = children_of(self, Decision), children_of(self, Utility)
        check_children(self)
        check_utilities(self, set(self.utilities))
        self.order = topological_order(self)

    def __setattr__(self, name: str, value: object) -> None:
        if "order" in vars(self):
            raise FrozenInstanceError(f"A graph cannot change. Build a new one to set {name!r}.")
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "kept" in state:
            vars(self).update(state)
            return
        # The first release's pickles have the declaration, but not all that follows from it.
        options = {name: state[name] for name in ("initial", "name", "labels", "positions")}
        Graph.__init__(self, state["repeated"], variables=state["variables"].groups, **options)

    @cached_property
    def is_directed(self) -> bool:
        """Whether it is normalized: all factors are conditionals, and only inputs have none."""
        if not all(factor.directed for factor in self.factors):
            return False
        orphan = np.ones(len(self.variables), dtype=bool)
        for scopes in self.scopes:
            orphan[scopes[:, -1]] = False
        return all(isinstance(self.variables[v], Input) for v in np.flatnonzero(orphan))

    @cached_property
    def covariates(self) -> list[int]:
        """Discrete parents that no factor models, as an `Input` is for real ones."""
        parents, modelled = np.zeros((2, len(self.variables)), dtype=bool)
        for factor, scopes in zip(self.factors, self.scopes, strict=True):
            split = len(factor.members) - len(factor.children)
            parents[scopes[:, :split]] = modelled[scopes[:, split:]] = True
        found: list[int] = np.flatnonzero(parents & ~modelled & (self.variables.sizes > 1)).tolist()
        return found

    @cached_property
    def gaussian_factors(self) -> frozenset[int]:
        """The linear-Gaussian factors, less any whose child also has another kind."""
        linear = {
            n
            for n, factor in enumerate(self.factors)
            if factor.family.has("linear_gaussian_rows" if n in self.reading else "linear_gaussian")
        }
        linear -= {n for n in linear if self.factors[n].is_wide and self._is_vast_regression(n)}
        other = np.zeros(len(self.variables), dtype=bool)
        for number in set(range(len(self.factors))) - linear if linear else ():
            other[self.scopes[number][:, -1:]] = True
        return frozenset(n for n in linear if not other[self.scopes[n][:, -1]].any())

    def _is_vast_regression(self, number: int) -> bool:
        """Whether a factor has nothing to integrate out, and too many inputs for their moments."""
        (child,), inputs = signature = self.factors[number].signature
        return (
            signature.width > _MAX_MOMENTS
            and child.width == 1
            and all(isinstance(variable, Input) for variable in inputs)
            and not np.isin(self.scopes[number][:, -1], arcs(self)[:, 1]).any()
        )

    @cached_property
    def sparse_inputs(self) -> frozenset[int]:
        """The inputs whose data may stay sparse."""
        variables, kept, dense = self.variables, set[int](), set[int]()
        if not (self.views or any(isinstance(group, Plate) for group in variables.groups)):
            for number, factor in enumerate(self.factors):
                takes = factor.is_wide and number not in self.gaussian_factors
                (kept if takes else dense).update(self.scopes[number][0].tolist())
        return frozenset(n for n in kept - dense if isinstance(variables[n], Input))

    @cached_property
    def is_discrete(self) -> bool:
        return bool(self.variables.sizes.all())

    @cached_property
    def state_offsets(self) -> IntArray:
        """Where each variable's states start in a flat list of all states, then the total."""
        return np.concatenate([[0], np.cumsum(self.variables.sizes)])

    def unroll(self, steps: int) -> "Graph":
        """The plain graph of `steps` steps, with `z[t]` for `z` at step t, and tied parameters."""
        factors, variables = unrolled_parts(self, steps)
        return Graph(factors, variables=variables, name=self.name)

    def renamed(self, names: Mapping[str, str], *, prefix: str = "") -> "Graph":
        """This graph with new names. Variables not in `names`, and all keys, take `prefix`.

        To embed a template, give it a prefix, and map the variables that it shares with the larger
        graph to their names there.
        """
        factors, initial, variables, new = renamed_parts(self, names, prefix)
        return Graph(
            factors,
            initial=initial,
            variables=variables,
            name=self.name,
            labels={new(name): label for name, label in self.labels.items()},
            positions={new(name): at for name, at in self.positions.items()},
        )

    def summary(self) -> Summary:
        copies = sum(factor.copies for factor in self.factors)
        kind = "Slice graph" if self.is_slice else "Graph"
        title = f"{kind}{f' {self.name!r}' if self.name else ''}"
        rows = (
            (f.name, f.family.family_name(), f.copies, ", ".join(b.key for b in bound.values()))
            for f, bound in zip(self.factors, self.bindings, strict=True)
        )
        return Summary(
            f"{title}: {len(self.variables)} variables, {copies} factors",
            ("factor", "family", "copies", "parameter keys"),
            rows,
        )

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """A notebook shows the picture where Graphviz can draw it, and otherwise the summary."""
        try:
            svg = pgm.draw.graph(self).svg()
        except PgmError:
            return {}
        fitted = '<svg style="max-width:100%;height:auto"' + svg.partition("<svg")[2]
        return {"image/svg+xml": svg, "text/html": as_typed(fitted)}

    @property
    def is_small(self) -> bool:
        """Whether `repr` gives its source code."""
        entries = sum(int(np.prod(block.shape)) for block in self.blocks.values())
        copies = sum(factor.copies for factor in self.factors)
        return copies <= _MAX_SOURCE_FACTORS and entries <= _MAX_SOURCE_ENTRIES

    def __repr__(self) -> str:
        if not self.is_small:
            return f"<{self.summary().title}>"
        lines = "".join(f"    {factor!r},\n" for factor in self.repeated)
        initial = f", initial={list(self.initial)!r}" if self.initial else ""
        in_order = Variables(groups_of(self.factors)).groups == self.variables.groups
        variables = "" if in_order else f", variables={self.variables!r}"
        return f"pgm.Graph([\n{lines}]{initial}{variables})"


def _flatten(
    factors: Iterable[Factor | Graph],
    initial: Iterable[Factor | Start],
    variables: Iterable[Variable | Plate],
) -> tuple[list[Factor], list[Factor | Start], list[Variable | Plate]]:
    repeated: list[Factor] = []
    early, declared = list(initial), list(variables)
    for item in factors:
        if isinstance(item, Graph):
            repeated += item.repeated
            early += item.initial
            declared += item.variables.groups
        else:
            repeated.append(item)
    for item in repeated:
        if not isinstance(item, Factor):
            raise ModelError(f"{item!r} is not a factor. Use pgm.conditional or pgm.potential.")
    for start in early:
        if not isinstance(start, Factor | Start):
            raise ModelError(
                f"{start!r} is no start. Use pgm.conditional, pgm.stationary or pgm.diffuse."
            )
    return repeated, early, declared
