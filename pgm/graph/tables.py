"""A factor's numbers with their labels, to print or to hand to pandas."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgm.arrays import FloatArray
from pgm.display import Summarized, Summary
from pgm.graph.axes import own_axes
from pgm.graph.family import Params
from pgm.graph.graph import Graph, Instance

#: A family with regressors is shown as its table up to this many entries.
_MAX_LISTED = 1024


@dataclass(frozen=True, eq=False, repr=False)
class FactorTable(Summarized):
    """A row for each joint state of `parents`, and a column for each state or parameter.

    Attributes:
        parents: The states of each variable that selects a row.
        heading: The variable whose states the columns are, or "parameter".
        values: (rows, columns).
    """

    title: str
    parents: dict[str, Sequence[str]]
    heading: str
    columns: Sequence[str]
    values: FloatArray

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """The parents' states and then the numbers."""
        keys = itertools.product(*self.parents.values())
        return ((*key, *row.tolist()) for key, row in zip(keys, self.values, strict=True))

    def to_pandas(self) -> Any:
        """A frame, or with no parents a Series. `pgm.Table` takes either back."""
        import pandas as pd

        columns = pd.Index(self.columns, name=self.heading)
        if not self.parents:
            return pd.Series(self.values[0], columns, name=self.title, copy=True)
        index = pd.MultiIndex.from_product(list(self.parents.values()), names=list(self.parents))
        index = index if index.nlevels > 1 else index.get_level_values(0)
        return pd.DataFrame(self.values, index, columns, copy=True)

    def summary(self) -> Summary:
        is_states = self.heading != "parameter"
        columns = [f"{self.heading}={name}" if is_states else name for name in self.columns]
        return Summary(self.title, [*self.parents, *columns], self.rows())


def factor_table(
    graph: Graph, instance: Instance, sets: Params, log_table: Callable[[int], FloatArray]
) -> FactorTable:
    """`sets` and `log_table` are a model's, and the second is called only if needed."""
    number, factor = instance.factor, graph.factors[instance.factor]
    scope: list[Any] = [graph.variables[variable] for variable in instance.variables]
    names = [v.name + f"[t-{lag}]" * bool(lag) for v, lag in zip(scope, instance.lags, strict=True)]
    copy, split = instance.copy % factor.parameter_copies, len(scope) - len(factor.children)
    title = ", ".join(names[split:]) + f" | {', '.join(names[:split])}" * bool(split)
    title = f"{'p' if factor.directed else 'f'}({title})" + " at the start" * (
        number >= len(graph.repeated)
    )
    is_short = not factor.inputs or np.prod(factor.sizes, dtype=float) <= _MAX_LISTED
    if factor.is_table and is_short and instance.variables[-1] not in graph.decisions:
        if factor.family.has("table_block"):
            values = sets[factor.family.table_block()].reshape(-1, *factor.sizes)[copy]
        else:
            values = np.exp(log_table(number)[copy])
        heading, columns, keys = names[-1], scope[-1].states, len(scope) - 1
    else:
        shapes, columns = factor.family.shapes(factor.signature), []
        for name in sets:
            axes = own_axes(factor, *shapes[name])
            labels = [
                axis.labels if axis.size != 1 or (name == "weights" and axis is axes[-1]) else [""]
                for axis in axes
            ]
            entries = (", ".join(filter(None, at)) for at in itertools.product(*labels))
            columns += [f"{name}[{entry}]" if entry else name for entry in entries]
        blocks = [
            own.reshape(factor.set_count, own.size // factor.set_count) for own in sets.values()
        ]
        values = np.hstack([np.empty((factor.set_count, 0)), *blocks]).reshape(
            factor.parameter_copies, *factor.switch_shape, len(columns)
        )[copy]
        title, heading, keys = (
            f"{title}: {factor.family.family_name()}",
            "parameter",
            len(factor.switches),
        )
    parents = {name: variable.states for name, variable in zip(names[:keys], scope, strict=False)}
    for axis, states in factor.when.items():
        values, parents[names[axis]] = (
            values.take(states, axis),
            [scope[axis].states[s] for s in states],
        )
    rows = math.prod(map(len, parents.values()))
    return FactorTable(title, parents, heading, columns, values.reshape(rows, len(columns)))
