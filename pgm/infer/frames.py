"""Any engine's answers as pandas objects."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import NormalDist
from typing import Any, TypeVar, cast

import numpy as np

from pgm.arguments import number_below
from pgm.arrays import Array, FloatArray
from pgm.data.rows import Rows, pandas
from pgm.graph.registry import Variables
from pgm.graph.variables import Discrete, Vector

Method = TypeVar("Method", bound=Callable[..., Any])


def keeps_rows(method: Method) -> Method:
    """For an engine's method that takes a frame first: its answer remembers that frame's rows."""

    @functools.wraps(method)
    def answer(engine: Any, frame: Any, *arguments: Any, **options: Any) -> Any:
        found = method(engine, frame, *arguments, **options)
        getattr(found, "assignment", found).rows = Rows.of(frame)
        return found

    return cast(Method, answer)


def probabilities(table: FloatArray, variables: Sequence[Discrete], rows: Rows | None) -> Any:
    """A Series for one case, and otherwise a frame with a column for each state."""
    pd, names = pandas(), [variable.name for variable in variables]
    leading = table.shape[: table.ndim - len(variables)]
    levels: list[Any] = [variable.states for variable in variables]
    if len(leading) > 1:  # the members of a plate
        levels, names = [range(leading[1]), *levels], ["member", *names]
    states = pd.MultiIndex.from_product(levels, names=names)
    states = states if len(levels) > 1 else states.get_level_values(0)
    if not leading:
        return pd.Series(table.ravel(), states, name="probability", copy=True)
    index = (rows or Rows()).labels(len(table))
    return pd.DataFrame(table.reshape(len(table), len(states)), index, states, copy=True)


def moments(belief: Any, level: float) -> Any:
    """The mean, sd and central interval of a `RealMarginal`, under each entry's name if several."""
    pd, mean, sd = pandas(), belief.mean, belief.sd
    tail = (1 - number_below("level", level, 1)) / 2
    ends = belief.quantiles and belief.quantiles([tail, 1 - tail])
    reach = -NormalDist().inv_cdf(tail) * sd
    table = np.stack([mean, sd, *(ends or (mean - reach, mean + reach))], axis=-1)
    columns = pd.Index(["mean", "sd", "lower", "upper"])
    if mean.shape[-1] > 1:
        columns = pd.MultiIndex.from_product([belief.names or range(mean.shape[-1]), columns])
    if mean.ndim == 1:
        return pd.Series(table.ravel(), columns)
    index = (belief.rows or Rows()).labels(len(mean))
    return pd.DataFrame(table.reshape(len(mean), len(columns)), index, columns)


def side_by_side(beliefs: dict[str, Any], level: float) -> Any:
    """Marginals under their variables' names, or a vector's under those of its entries."""
    parts: dict[str, Any] = {}
    for name, belief in beliefs.items():
        own = belief.to_pandas(level) if hasattr(belief, "covariance") else belief.to_pandas()
        is_vector = own.axes[-1].nlevels > 1
        parts |= {entry: own[entry] for entry in belief.names} if is_vector else {name: own}
    return pandas().concat(parts, axis=own.ndim - 1, names=["variable", "state"])


class Columns(dict[str, Any]):
    """Values by variable name, with the `axes` of none, rows, or draws and then rows."""

    def __init__(self, values: Any = (), variables: Variables | None = None, axes: int = 1) -> None:
        super().__init__(values)
        self._variables, self._axes, self.rows = variables, axes, Rows()

    def to_pandas(self) -> Any:
        """A column for each variable, or each entry of a vector; for one case, a Series.

        States are categorical, or of the type that their column had in the data.
        """
        pd, axes = pandas(), self._axes
        if not self:
            return pd.DataFrame()
        shape, columns = np.shape(next(iter(self.values())))[:axes], dict[str, Any]()
        for name, values in self.items():
            variables = self._variables
            variable = variables[name] if variables and variables.find(name) is not None else None
            cells = np.asarray(values).reshape(int(np.prod(shape)), -1)
            if isinstance(variable, Discrete) and axes:
                columns[name] = _states(variable, cells[:, 0], self.rows.dtype(name))
            else:
                names = (
                    variable.column_names if isinstance(variable, Vector) else _entries(name, cells)
                )
                columns |= dict(zip(names, cells.T, strict=True))
        if not axes:
            return pd.Series({name: cells.item() for name, cells in columns.items()}, dtype=object)
        index = self.rows.labels(shape[-1])
        frame = pd.DataFrame(columns)
        if axes == 1:
            return frame.set_axis(index)
        draws = pd.DataFrame(index=index[np.tile(np.arange(shape[1]), shape[0])])
        levels = [draws.index.get_level_values(at) for at in range(index.nlevels)]
        numbers = pd.Index(np.arange(shape[0]).repeat(shape[1]), name="draw")
        return frame.set_axis(pd.MultiIndex.from_arrays([numbers, *levels]))


def _entries(name: str, cells: Array) -> list[str]:
    return [name] if cells.shape[1] == 1 else [f"{name}[{at}]" for at in range(cells.shape[1])]


def _states(variable: Discrete, names: Array, dtype: Any) -> Any:
    pd = pandas()
    states = pd.Categorical(names, variable.states)
    if dtype is None or (variable.intervals and dtype.kind in "fiu"):
        return states
    if dtype.name == "category":
        own = {variable.find(category): category for category in dtype.categories}
        states = states.rename_categories([own.get(at, s) for at, s in enumerate(variable.states)])
        return (
            states.set_categories(dtype.categories, dtype.ordered)
            if len(own) - (None in own) == variable.size
            else states
        )
    if dtype.kind not in "fiub":
        return pd.array(names, dtype=dtype)
    with suppress(TypeError, ValueError):
        return pd.array([variable.values[code] for code in states.codes], dtype=dtype)
    return states
