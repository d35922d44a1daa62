"""Checks data frames and evidence against a graph, and encodes them as `Data`."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import FloatArray, IntArray
from pgm.data.columns import as_array, is_gap, named_columns, numbers, state_codes
from pgm.data.encoded import GAP, Data
from pgm.errors import DataError, PgmWarning, nearest_names
from pgm.graph.graph import Graph
from pgm.graph.variables import Count, Discrete, Input, Plate, Variable, Vector

#: By variable name: a state, a weight for each state (soft evidence), or a number or vector.
Evidence: TypeAlias = Mapping[Any, Any]


def encode(
    graph: Graph, frame: Any, *, lengths: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Data:
    """Encode cases, or the steps of sequences, for a graph.

    Args:
        graph: Variables with no column are hidden, and columns with no variable are ignored.
        frame: A pandas or Polars frame, a list of dicts, or a dict of arrays. In a dict, a vector
            or a plate may be one array, and (rows, states) floats for a discrete variable are soft
            evidence. In a frame, a vector `y` is `y[0]`, `y[1]`, ... or its declared `columns`.
        lengths: The lengths of the sequences. A slice graph's default is one sequence.
        weights: One weight for each case or sequence.
    """
    data = frame if isinstance(frame, Data) else _encode_columns(graph, frame)
    if lengths is not None or (graph.is_slice and data.lengths is None):
        data = replace(data, lengths=_checked_lengths(lengths, data.rows))
        data = _spread_constants(graph, data)
    if weights is not None:
        data = replace(data, weights=_checked_weights(weights, data))
    return data


def encode_evidence(graph: Graph, evidence: Evidence | None) -> Data:
    """Encode one case."""
    codes = np.full((len(graph.variables), 1), GAP, dtype=np.int32)
    values: dict[int, FloatArray] = {}
    likelihoods = {}
    for name, finding in checked_evidence(evidence).items():
        if graph.variables.plate(str(getattr(name, "name", name))) is not None:
            plate = _encode_columns(graph, {name: as_array(finding)[None]}, need_inputs=False)
            np.maximum(codes, plate.codes, out=codes)
            values.update(plate.values)
            continue
        number = graph.variables.number(name)
        variable = graph.variables[number]
        if is_gap(finding):
            continue
        if isinstance(variable, Vector):
            values[number] = _checked_values(variable, numbers(variable.name, [finding]))
        elif isinstance(finding, Mapping) or np.ndim(finding):
            likelihoods[number] = soft_evidence(variable, finding)[None]
        else:
            codes[number] = variable.index(finding)
    _require_inputs(graph, values)
    return Data(codes, values, likelihoods)


def checked_evidence(evidence: Evidence | None) -> Evidence:
    if evidence is None or hasattr(evidence, "items"):
        return {} if evidence is None else evidence
    raise DataError(f"Evidence is a dict from variable names to values, not {evidence!r}.")


def soft_evidence(variable: Discrete, finding: Any) -> FloatArray:
    """A checked likelihood for each state, from a list or from a dict by state."""
    if isinstance(finding, Mapping):
        by_number = {variable.index(state): weight for state, weight in finding.items()}
        finding = [by_number.get(state, 0.0) for state in range(variable.size)]
    try:
        weights = np.array(finding, dtype=np.float64)
    except (TypeError, ValueError):
        weights = np.empty(0)
    if weights.shape[-1:] != (variable.size,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise DataError(
            f"Soft evidence on {variable.name!r} needs {variable.size} finite numbers, none "
            f"negative or NaN: one for each of {list(variable.states)}. Got {finding!r}."
        )
    return weights


def _encode_columns(graph: Graph, frame: Any, need_inputs: bool = True) -> Data:
    columns, rows = named_columns(frame)
    for group in graph.variables.groups:
        if isinstance(group, Plate) and group.name in columns:
            columns.update(_plate_columns(group, columns.pop(group.name), rows))
    codes = np.full((len(graph.variables), rows), GAP, dtype=np.int32)
    values, likelihoods = {}, {}
    unused, hidden = dict.fromkeys(columns), []
    for number, variable in enumerate(graph.variables):
        names = _column_names(variable, columns)
        for name in names:
            unused.pop(name, None)
        if not names:
            hidden.append(variable.name)
        elif isinstance(variable, Vector):
            parts = [numbers(name, columns[name]) for name in names]
            joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
            values[number] = _checked_values(variable, joined)
        elif isinstance(variable, Discrete):
            column = columns[variable.name]
            if isinstance(column, np.ndarray) and column.ndim == 2 and column.shape[1] > 1:
                likelihoods[number] = soft_evidence(variable, column)
            else:
                codes[number] = state_codes(variable, column)
    _check_unused(list(unused), hidden, matched=len(unused) < len(columns))
    if need_inputs:
        _require_inputs(graph, values)
    return Data(codes, values, likelihoods)


def _plate_columns(plate: Plate, column: Any, rows: int) -> dict[str, Any]:
    cells = as_array(column)
    width = plate.prototype.dim if isinstance(plate.prototype, Vector) else 1
    if cells.size != rows * len(plate) * width:
        raise DataError(
            f"The plate {plate.name!r} has {len(plate)} members, but its data have shape "
            f"{cells.shape}. Give one column for each member."
        )
    cells = cells.reshape(rows, len(plate), width)
    return {f"{plate.name}[{position}]": cells[:, position] for position in range(len(plate))}


def _column_names(variable: Variable, columns: Mapping[str, Any]) -> list[str]:
    if not isinstance(variable, Vector):
        return [variable.name] if variable.name in columns else []
    spellings = [list(variable.column_names), [variable.name]]
    if variable.dim > 1:
        spellings += [
            [f"{variable.name}{mark}{i}" for i in range(variable.dim)] for mark in ("_", ".", "")
        ]
    for names in spellings:
        if all(name in columns for name in names):
            return names
    absent = [name for name in spellings[0] if name not in columns]
    if len(absent) < variable.dim:
        raise DataError(
            f"The data have only some columns of {variable.name!r}: {absent[0]!r} is absent. "
            "Add it, empty if it was never measured."
        )
    return []


def _check_unused(unused: list[str], hidden: list[str], matched: bool) -> None:
    if unused and hidden and not matched:
        raise DataError(
            f"No column of the data names a variable. The first column is {unused[0]!r}. "
            f"{nearest_names(unused[0], hidden)}"
        )
    by_spelling = {name.strip().lower(): name for name in hidden} if unused else {}
    for column in unused:
        if variable := by_spelling.get(column.strip().lower()):
            warnings.warn(
                f"The column {column!r} is ignored and the variable {variable!r} is hidden. If "
                "they are the same, rename the column.",
                PgmWarning,
                stacklevel=4,
            )


def _checked_values(variable: Vector, values: FloatArray) -> FloatArray:
    if values.shape[1] != variable.dim and np.isnan(values).all():
        values = np.full((len(values), variable.dim), np.nan)
    if values.shape[1] != variable.dim:
        raise DataError(
            f"{variable.name!r} has {variable.dim} entries, but its data have {values.shape[1]}."
        )
    bad, problem = np.isinf(values), "Use a finite number, or leave the cell empty."
    if isinstance(variable, Input):
        bad, problem = ~np.isfinite(values), "An input must be given, and finite, in every row."
    elif isinstance(variable, Count) and not bad.any():
        bad, problem = (values < 0) | (values % 1 > 0), "A count is a whole number from 0 up."
    if bad.any():
        row, entry = np.argwhere(bad)[0]
        raise DataError(
            f"Column {variable.column_names[entry]!r}, row {row}: {values[row, entry]} is not "
            f"allowed. {problem}"
        )
    return np.ascontiguousarray(values)


def _require_inputs(graph: Graph, values: Mapping[int, FloatArray]) -> None:
    for number in np.flatnonzero(graph.variables.sizes == 0).tolist():
        variable = graph.variables[number]
        if isinstance(variable, Input) and number not in values:
            raise DataError(
                f"The input {variable.name!r} is not given. An input is never modelled, so supply "
                f"{', '.join(map(repr, variable.column_names))}."
            )


def _checked_lengths(lengths: ArrayLike | None, rows: int) -> IntArray:
    if lengths is None:
        return np.array([rows] if rows else [], dtype=np.int64)
    given = np.atleast_1d(np.asarray(lengths))
    if given.ndim != 1 or given.dtype.kind not in "iuf" or (given < 1).any() or (given % 1).any():
        raise DataError(f"`lengths` must list whole numbers of at least 1, not {lengths!r}.")
    if given.sum() != rows:
        raise DataError(
            f"`lengths` add up to {given.sum()}, but the data have {rows} rows. Give the length "
            "of every sequence."
        )
    return given.astype(np.int64)


def _checked_weights(weights: ArrayLike, data: Data) -> FloatArray:
    given = numbers("weights", weights).ravel()
    cases = len(data.bounds) - 1
    if len(given) != cases:
        unit = "row" if data.lengths is None else "sequence"
        raise DataError(f"`weights` has {len(given)} entries. Give one for each {unit}: {cases}.")
    bad = ~(np.isfinite(given) & (given >= 0))
    if bad.any():
        at = int(np.argmax(bad))
        raise DataError(f"`weights`, row {at}: {given[at]} is not a finite number from 0 up.")
    return given if data.lengths is None else np.repeat(given, data.lengths)


def _spread_constants(graph: Graph, data: Data) -> Data:
    """Copy a constant variable's value, wherever it is given, to every step of its sequence."""
    if not data.rows or not any(variable.constant for variable in graph.variables.prototypes):
        return data
    codes, values = data.codes.copy(), dict(data.values)
    for number, variable in enumerate(graph.variables):
        if not variable.constant or not (isinstance(variable, Discrete) or number in values):
            continue
        cells = values.get(number, np.where(codes[number] < 0, np.nan, codes[number])[:, None])
        spread = np.repeat(np.fmax.reduceat(cells, data.bounds[:-1]), np.diff(data.bounds), axis=0)
        if (cells < spread).any():
            raise DataError(
                f"Column {variable.name!r}, row {np.argwhere(cells < spread)[0, 0]}: it is "
                "declared constant, but changes within this sequence. Check `lengths`."
            )
        if number in values:
            values[number] = spread
        else:
            codes[number] = np.nan_to_num(spread[:, 0], nan=GAP)
    return replace(data, codes=codes, values=values)
