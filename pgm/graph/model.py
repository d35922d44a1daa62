"""A model: a graph with a value for every parameter."""

import math
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import FloatArray
from pgm.display import Summarized, Summary
from pgm.errors import DataError, ModelError, UnknownNameError, UnsupportedError, nearest_names
from pgm.graph.factors import MAX_DERIVED_TABLE, Factor, Start
from pgm.graph.family import Params
from pgm.graph.graph import Graph
from pgm.graph.limits import MAX_ENTRIES
from pgm.graph.parameters import Parameter
from pgm.graph.registry import Variables
from pgm.graph.rewriting import unrolled_parts
from pgm.graph.tables import FactorTable, factor_table
from pgm.graph.variables import Variable
from pgm.threads import Recent


class Model(Summarized):
    """A graph and its parameters. It never changes; fitting returns a new one.

    Args:
        graph: The factors, with any values that they were given.
        parameters: Values by key, which replace or complete those.
    """

    def __init__(self, graph: Graph, parameters: Mapping[str, ArrayLike] | None = None) -> None:
        if not isinstance(graph, Graph):
            raise ModelError(f"A model needs a pgm.Graph, not a {type(graph).__name__}.")
        self._graph = graph
        self.kept: Recent[Any] = Recent(16)
        self._values = {
            key: block.value
            for key, block in graph.blocks.items()
            if block.value is not None and block.is_set
        }
        self._assign(parameters or {})

    def _assign(self, parameters: Mapping[str, ArrayLike]) -> None:
        blocks = self.graph.blocks
        for key, value in parameters.items():
            if key not in blocks:
                raise UnknownNameError(
                    f"No parameter has the key {key!r}. {nearest_names(key, blocks)}"
                )
            self._values[key] = blocks[key].shaped(value)
            blocks[key].check(self._values[key])
        derived = {
            b.key for start in self.graph.derived for b in self.graph.bindings[start].values()
        }
        for key, block in blocks.items():
            if key in self._values or key in derived:
                continue
            if 0 not in block.shape:
                raise ModelError(
                    f"{block.owner} has no value. Give it one, or learn it: pgm.em(graph, data)."
                )
            self._values[key] = np.empty(block.shape)
        for start, transition in self.graph.derived.items():
            factor, sets = self.graph.factors[transition], self.sets(transition)
            if factor.lag == 1:
                values = factor.family.stationary(sets)
            else:
                lags, step = [v.lag for v in factor.scope[:-1]], self.graph.factors[start].lag
                values = factor.family.autoregressive_start(sets, lags, step)
            for name, binding in self.graph.bindings[start].items():
                self._values[binding.key] = blocks[binding.key].shaped(values[name])

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def parameters(self) -> Mapping[str, FloatArray]:
        """The read-only blocks by key, such as `"wet.probabilities"`."""
        return MappingProxyType(self._values)

    @property
    def variables(self) -> Variables:
        return self.graph.variables

    def with_parameters(self, parameters: Mapping[str, ArrayLike]) -> "Model":
        """A model with some blocks replaced."""
        model = self._copy(self._graph, dict(self._values))
        model._assign(parameters)
        return model

    def on(self, graph: Graph) -> "Model":
        """These values, unchecked, for a graph that has the same blocks."""
        return self._copy(graph, self._values)

    def with_valid(self, blocks: Mapping[str, FloatArray]) -> "Model":
        """As `with_parameters`, unchecked and uncopied, for a graph with no stationary start."""
        for value in blocks.values():
            value.setflags(write=False)
        return self._copy(self._graph, {**self._values, **blocks})

    @staticmethod
    def _copy(graph: Graph, values: dict[str, FloatArray]) -> "Model":
        model = Model.__new__(Model)
        model._graph, model._values, model.kept = graph, values, Recent(16)
        return model

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, kept=Recent(16))

    def sets(self, factor: int) -> Params:
        """A factor's blocks by name, each with shape (parameter sets, *one set's shape)."""
        stacked = {}
        for name, (key, rows) in self.graph.bindings[factor].items():
            block = self.graph.blocks[key]
            count = math.prod(block.shape[: len(block.selectors)])
            value = self._values[key].reshape(count, *block.set_shape)
            stacked[name] = value if rows is None else value[rows]
        return stacked

    def log_table(self, factor: int) -> FloatArray:
        """A discrete factor's log values, shape (parameter copies, *states along its scope)."""
        spec, sets = self.graph.factors[factor], self.sets(factor)
        if (entries := spec.parameter_copies * math.prod(spec.sizes)) > MAX_ENTRIES:
            raise UnsupportedError(
                f"{spec.name} cannot be listed as a table: its {entries:,} entries are over the "
                f"limit of {MAX_ENTRIES:,}. Observe more of its variables, or use pgm.Gibbs."
            )
        if spec.family.has("log_table"):
            table = spec.family.log_table(sets, spec)
        elif all(spec.sizes) and np.prod(spec.sizes, dtype=float) <= 1 << 26:
            table = np.empty((spec.set_count, entries // spec.set_count))
            # A row of regressors is many times the size of its entry, so they come in runs.
            for first in range(0, table.shape[1], MAX_DERIVED_TABLE):
                run = slice(first, first + MAX_DERIVED_TABLE)
                y, x = spec.table_rows(run)
                for number in range(spec.set_count):
                    table[number, run] = spec.family.log_prob(one_set(sets, number), y, x)
        else:
            raise UnsupportedError(
                f"{spec.name} cannot be listed as a table: it has a variable that is not discrete, "
                "or too many parents. Observe more of them, or use pgm.Gibbs."
            )
        table = table.reshape(spec.parameter_copies, *spec.sizes)
        if spec.when:
            own_axes = (1,) * (len(spec.sizes) - len(spec.switches))
            table = np.where(spec.applies.reshape(spec.switch_shape + own_axes), table, 0.0)
        return table

    def to_graph(self) -> Graph:
        """The graph with these values written into its factors, to extend, rename or embed."""
        graph = self.graph

        def filled(number: int) -> Factor:
            factor = graph.factors[number]
            parameters = {
                name: replace(factor.parameters.get(name, Parameter()), value=self._values[key])
                for name, (key, _) in graph.bindings[number].items()
                if self._values[key].size
            }
            return replace(factor, parameters=parameters)

        factors = [filled(number) for number in range(len(graph.factors) - len(graph.derived))]
        split = len(graph.repeated)
        return Graph(
            factors[:split],
            initial=[*factors[split:], *(s for s in graph.initial if isinstance(s, Start))],
            variables=graph.variables.groups,
            name=graph.name,
            labels=graph.labels,
            positions=graph.positions,
        )

    def unroll(self, steps: int) -> "Model":
        """The plain model of `steps` steps, with `z[t]` for `z` at step t."""
        factors, variables = unrolled_parts(self.graph, steps, self._values)
        return Model(Graph(factors, variables=variables, name=self.graph.name))

    def tables(self, *names: str | Variable) -> list[FactorTable]:
        """The labelled numbers of each factor that models these variables, or of all factors."""
        graph = self.graph
        own = {i: i.variables[-len(graph.factors[i.factor].children) :] for i in graph.instances()}
        chosen = (i for n in graph.variables.numbers_of(names) for i in own if n in own[i])
        listed = dict.fromkeys(chosen if names else own)
        return [
            factor_table(graph, i, self.sets(i.factor), self.log_table)
            for i in listed
            if own[i] and own[i][0] not in graph.decisions
        ]

    def table(self, name: str | Variable) -> FactorTable:
        """A variable's conditional, labelled. In a slice, it is the one that repeats."""
        found = [own for own in self.tables(name) if not own.title.endswith("at the start")]
        if len(found) != 1:
            raise DataError(f"{name!r} has {len(found)} factors. List them with `model.tables`.")
        return found[0]

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return self.graph._repr_mimebundle_()

    def summary(self) -> Summary:
        described = self.graph.summary()
        return replace(
            described, title=f"Model of {described.title[0].lower()}{described.title[1:]}"
        )

    def __repr__(self) -> str:
        if not self.graph.is_small:
            return f"<{self.summary().title}>"
        return f"pgm.Model({self.to_graph()!r})"


def one_set(sets: Params, number: int) -> Params:
    """One parameter set out of `Model.sets`."""
    return {name: value[number] for name, value in sets.items()}
