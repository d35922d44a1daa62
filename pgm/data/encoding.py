"""Checks data frames and evidence against a graph, and encodes them as `Data`."""

from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import Array, FloatArray, IntArray, filled, is_moderate, non_counts
from pgm.containers.cells import as_array, is_a, is_gap, objects, plain
from pgm.containers.frames import columns_of, row_count, row_labels
from pgm.data.columns import (
    discrete_column,
    entries,
    is_soft,
    name_of,
    named_columns,
    numbers,
    soft_evidence,
    state_codes,
)
from pgm.data.encoded import GAP, Data, Likelihoods, Values
from pgm.data.groups import read_groups
from pgm.data.names import check_unused, own_columns, warned_of
from pgm.data.sequences import check_dates, read_lengths, read_weights, spread_constants
from pgm.errors import DataError
from pgm.graph.graph import Graph
from pgm.graph.variables import Count, Discrete, Input, Plate, Variable, Vector

__all__ = ["Evidence", "by_name", "checked_evidence", "encode", "encode_evidence", "soft_evidence"]

#: By variable name: a state, a weight for each state (soft evidence), or a number or vector.
Evidence: TypeAlias = Mapping[Any, Any]
_MANY_FINDINGS = 16


def encode(
    graph: Graph, frame: Any, *, lengths: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Data:
    """Encode cases, or the steps of sequences, for a graph. The result shares no memory with them.

    Args:
        graph: Variables with no column are hidden, and columns with no variable are ignored.
        frame: A pandas, Polars or Arrow frame, a list of dicts, or a dict of arrays. In a dict, a
            vector or a plate may be one array or frame, and (rows, states) weights for a discrete
            variable are soft evidence. In a frame, a vector `y` is `y[0]`, `y[1]`, ... or its
            declared `columns`.
        lengths: The lengths of the sequences, or the name of a column that labels them. A slice
            graph's default is one sequence.
        weights: One weight for each case or sequence, or the name of a column.
    """
    if isinstance(frame, Data):
        data, columns = frame, dict[str, Any]()
    else:
        columns, rows = named_columns(frame)
        data = _encode_columns(graph, columns, rows, (lengths, weights, *warned_of(frame)))
        if graph.views:
            data = replace(data, groups=read_groups(graph.views, columns, rows))
    if graph.views:
        if weights is not None or not (lengths is None or np.array_equal(lengths, [data.rows])):
            raise DataError(
                "Rows in groups are all one case, so they take no `weights` or `lengths`. Repeat "
                "a row, or a group under a new label, to count it twice."
            )
        lengths = None
    labels = None if weights is None else row_labels(frame)
    if lengths is not None or (graph.is_slice and data.lengths is None):
        sizes, labels = read_lengths(lengths, columns, data.rows)
        data = Data(data.codes, data.values, data.likelihoods, data.weights, sizes)
        data = spread_constants(graph, data)
        if graph.is_slice:
            check_dates(row_labels(frame), sizes)
    if weights is not None:
        data = replace(data, weights=read_weights(weights, columns, data, labels))
    return _with_valid_parameters(graph, data) if graph.reading and columns else data


def _with_valid_parameters(graph: Graph, data: Data, anywhere: bool = False) -> Data:
    """Check the inputs that are read as blocks, wherever their factors apply."""
    for number, family in graph.reading.items():
        factor, rows = graph.factors[number], slice(0, data.rows)
        applies = np.flatnonzero(data.during(graph.spans[number], rows) | anywhere)
        for read in family.reads:
            at = len(factor.switches) + read.source
            used = (applies - factor.scope[at].lag).clip(0)
            for source in np.unique(graph.scopes[number][:, at]).tolist():
                family.check(read, graph.variables[source].name, data.values[source], used)
    return data


def encode_evidence(graph: Graph, evidence: Evidence | None, ranges: bool = True) -> Data:
    """Encode one case. `ranges` checks those of the inputs that are read as parameters."""
    if graph.views and any(view.via != view.per for view in graph.views):
        raise DataError("This graph joins groups through `.at`. Give `query_cases` a table.")
    codes = np.full((len(graph.variables), 1), GAP, dtype=np.int32)
    if soft := _all_likelihoods(graph, evidence):
        return Data(codes, _joined(graph, {}, {}), soft)
    values: dict[int, FloatArray] = {}
    likelihoods, blocks = dict[int, FloatArray](), dict[int, FloatArray]()
    findings = _findings(graph, evidence, partial(_read_plate, codes, blocks))
    if len(findings) >= _MANY_FINDINGS:
        arrays = {n: own for n, own in findings.items() if type(own) is np.ndarray}
        likelihoods.update(_stacked(graph, [*arrays], [*arrays.values()]))
    for number, finding in findings.items():
        if number in likelihoods:
            continue
        variable = graph.variables[number]
        if isinstance(variable, Vector):
            values[number] = _checked_values(variable, _one_row(variable, finding))
        elif is_soft(finding):
            likelihoods[number] = soft_evidence(variable, finding)[None]
        else:
            codes[number] = variable.index(finding)
    data = Data(codes, _joined(graph, values, blocks), likelihoods)
    return _with_valid_parameters(graph, data, True) if graph.reading and ranges else data


def _all_likelihoods(graph: Graph, evidence: Evidence | None) -> Mapping[int, FloatArray]:
    """Evidence that is nothing but many like arrays of weights, with no Python for each."""
    if type(evidence) is not dict or len(evidence) < _MANY_FINDINGS:
        return {}
    if set(map(type, evidence.values())) != {np.ndarray}:
        return {}
    numbers: list[Any] = [*map(graph.variables.lone.get, evidence)]
    return {} if None in numbers else _stacked(graph, numbers, [*evidence.values()])


def _stacked(graph: Graph, numbers: list[int], arrays: list[Array]) -> Mapping[int, FloatArray]:
    """Like arrays of weights, checked at once. Reading them singly names any fault."""
    try:
        weights = np.array(arrays)
    except ValueError:
        return {}
    if weights.ndim != 2 or weights.dtype != np.float64 or not weights.size:
        return {}
    fits = (graph.variables.sizes.take(numbers) == weights.shape[1]).all()
    is_sound = fits and weights.min() >= 0 and weights.max() < np.inf
    return Likelihoods(numbers, weights[:, None]) if is_sound else {}


def _read_plate(
    codes: IntArray, blocks: dict[int, FloatArray], first: int, plate: Plate, cells: Array
) -> bool:
    """Take all members at once. If that fails, reading them one by one names the fault."""
    (rows, members, width), prototype = cells.shape, plate.prototype
    with suppress(DataError):
        if isinstance(prototype, Vector):
            lines = entries(prototype, cells.transpose(1, 0, 2).reshape(-1, width))
            blocks[first] = _checked_values(prototype, lines).reshape(members, rows, prototype.dim)
            return True
        if isinstance(prototype, Discrete) and width == 1:
            found = state_codes(prototype, cells, members)
            codes[first : first + members] = found.reshape(rows, members).T
            return True
    return False


def _joined(
    graph: Graph, values: dict[int, FloatArray], blocks: dict[int, FloatArray]
) -> Mapping[int, FloatArray]:
    """A member's own value replaces the one that came with its plate."""
    joined: Mapping[int, FloatArray] = values
    if blocks:
        plates = Values(blocks.copy())
        for number, value in values.items():
            if plates.first_of(number) is None:
                blocks[number] = value[None]
            else:
                plates[number][:] = value
        joined = Values(blocks)
    _require_inputs(graph, joined, blocks)
    return joined


def by_name(graph: Graph, evidence: Evidence | None) -> dict[str, Any]:
    """The findings that are not gaps, without labels, each under the name of one variable."""
    found = {}
    for number, finding in _findings(graph, evidence).items():
        variable = graph.variables[number]
        if is_soft(finding) and type(finding) not in (list, tuple):
            is_vector = isinstance(variable, Vector)
            finding = (
                _one_row(variable, finding)[0] if is_vector else soft_evidence(variable, finding)
            )
        found[variable.name] = finding
    return found


def checked_evidence(evidence: Evidence | None) -> Evidence:
    """A dict, from a dict, a row of a frame, or a frame of one row."""
    if evidence is None or isinstance(evidence, Mapping):
        return {} if evidence is None else evidence
    if is_a(evidence, "pandas", "Series") and evidence.index.is_unique:
        return dict(evidence.items())
    if hasattr(evidence, "_asdict"):
        return dict(evidence._asdict())
    columns = columns_of(evidence)
    if columns is not None and row_count(columns) == 1:
        return {name: as_array(column)[0] for name, column in columns.items()}
    hint = "" if columns is None else " For several rows, use query_cases."
    raise DataError(f"Evidence is a dict from variable names to values, not {evidence!r}.{hint}")


def _findings(
    graph: Graph,
    evidence: Evidence | None,
    read_plate: Callable[[int, Plate, Array], bool] | None = None,
) -> dict[int, Any]:
    """By variable number, but for the plates that `read_plate` takes."""
    variables, found = graph.variables, {}
    loose: dict[str, Any] = {}
    for key, finding in checked_evidence(evidence).items():
        name = name_of(key)
        if type(finding) is not str and not hasattr(finding, "__len__"):
            finding = plain(finding)
        if (number := variables.find(name)) is not None:
            found[number] = finding
        elif (members := variables.plate(name)) is None:
            loose[name] = finding
        elif not is_gap(finding):
            plate = _plate(graph, name)
            cells = _plate_cells(plate, _in_plate_order(name, finding, len(members), None), 1)
            if not (read_plate and read_plate(members.start, plate, cells)):
                own = cells[0, :, 0] if cells.shape[2] == 1 else cells[0]
                found.update(zip(members, own, strict=True))
    # A row of a frame has a vector's entries under the names of their columns.
    for number, variable in enumerate(variables) if loose else ():
        if isinstance(variable, Vector) and number not in found:
            spellings = (variable.column_names, *variable.other_spellings)
            for names in (own for own in spellings if any(name in loose for name in own)):
                if names is spellings[0] or all(name in loose for name in names):
                    found[number] = [loose.pop(name, None) for name in names]
                    break
    for name in loose:
        variables.number(name)
    return {
        number: finding
        for number, finding in found.items()
        if (type(finding) is np.ndarray and finding.ndim)
        or not (is_gap(finding) or _is_blank(variables[number], finding))
    }


def _is_blank(variable: Variable, finding: Any) -> bool:
    return isinstance(finding, str) and not finding and "" not in getattr(variable, "states", ())


def _one_row(variable: Vector, finding: Any) -> FloatArray:
    if isinstance(finding, float | int):
        return np.array([[finding]], dtype=np.float64)
    if isinstance(finding, Mapping) or columns_of(finding) is None:
        return entries(variable, [finding])
    return entries(variable, finding).reshape(1, -1)


def _plate(graph: Graph, name: str) -> Plate:
    return next(g for g in graph.variables.groups if isinstance(g, Plate) and g.name == name)


def _in_plate_order(name: str, given: Any, members: int, rows: int | None) -> Any:
    """A plate's cells, in some rows or in one case. Labels may name or number its members."""
    parts: Any = columns_of(given)
    if rows is None and is_a(given, "pandas", "Series"):
        parts = dict(zip(given.index, as_array(given), strict=True))
    own = [f"{name}[{position}]" for position in range(members)] if parts else []
    if not parts or (len(parts) != members and not parts.keys() & set(own)):
        return given
    if set(parts) == set(range(len(own))):
        parts = {own[position]: part for position, part in parts.items()}
    if named := parts.keys() & set(own):
        for stray in parts.keys() - named:
            raise DataError(f"The plate {name!r} has no member {stray!r}. Correct or drop it.")
        parts = {member: parts.get(member) for member in own}
    listed = [as_array(part) if is_soft(part) else objects([part]) for part in parts.values()]
    listed = np.broadcast_arrays(*listed)  # type: ignore[assignment]
    mixed = len({part.dtype for part in listed}) > 1
    return np.stack([objects(part) if mixed else part for part in listed], axis=1)


def _plate_cells(plate: Plate, column: Any, rows: int) -> Array:
    """(rows, members, entries), where soft evidence has an entry for each state."""
    cells, prototype = as_array(column, plate.name), plate.prototype
    width = prototype.dim if isinstance(prototype, Vector) else 1
    if isinstance(prototype, Discrete) and cells.size > rows * len(plate):
        is_table = cells.ndim > 1 and cells.shape[-1] == prototype.size
        width = prototype.size if is_table and cells.dtype.kind == "f" else 1
    if cells.size != rows * len(plate) * width and cells.dtype == object and cells.ndim == 1:
        # A frame's column of lists, in which a whole row may be empty.
        listed = [np.ravel(as_array(c)) if is_soft(c) else [c] * len(plate) * width for c in cells]
        if len(cells) == rows and all(map(is_gap, (c for c in cells if not is_soft(c)))):
            cells = objects(cell for own in listed for cell in own)
    if cells.size != rows * len(plate) * width:
        raise DataError(
            f"The plate {plate.name!r} has {len(plate)} members, but its data have shape "
            f"{cells.shape}. Give one column for each member."
        )
    return cells.reshape(rows, len(plate), width)


def _encode_columns(
    graph: Graph, columns: dict[str, Any], rows: int, spent: tuple[Any, ...]
) -> Data:
    """The text among `spent` names columns that have some other use."""
    variables = graph.variables
    codes: IntArray = filled((len(variables), rows), GAP, np.int32)
    values, likelihoods, blocks = {}, {}, dict[int, FloatArray]()
    used: set[str] = set()
    hidden: list[Variable | Plate] = []

    def read(number: int, variable: Variable, parts: dict[str, Any]) -> None:
        if isinstance(variable, Vector):
            if is_a(parts.get(variable.name), "scipy.sparse", "sparray", "spmatrix"):
                from pgm.containers.sparse import SparseRows  # SciPy is slow to import.

                joined: Any = SparseRows.read(variable.name, parts[variable.name], variable.dim)
                if number in graph.sparse_inputs:
                    values[number] = joined
                    return
                joined = np.asarray(joined)
            elif variable.name in parts and len(parts) == 1:
                joined = entries(variable, parts[variable.name])
            else:
                joined = np.concatenate([numbers(*part) for part in parts.items()], axis=1)
            values[number] = _checked_values(variable, joined)
        elif isinstance(variable, Discrete):
            found = discrete_column(variable, parts[variable.name])
            if found.ndim == 1:
                codes[number] = found
            else:
                likelihoods[number] = found

    for first, group in zip(variables.starts, variables.groups, strict=False):
        members: Any = [group]
        if isinstance(group, Plate):
            if group.name in columns:
                used.add(group.name)
                ordered = _in_plate_order(group.name, columns[group.name], len(group), rows)
                cells = _plate_cells(group, ordered, rows)
                if not _read_plate(codes, blocks, first, group, cells):
                    for position, member in enumerate(group):
                        read(first + position, member, {member.name: cells[:, position]})
                continue
            if not any(name.startswith(f"{group.name}[") for name in columns):
                hidden.append(group)
                continue
            members = group
        for number, variable in enumerate(members, first):
            if names := own_columns(variables, variable, columns):
                used.update(names)
                read(number, variable, {name: columns[name] for name in names})
            else:
                hidden.append(variable)
    if len(used) < len(columns):
        known = used.union(name for name in spent if isinstance(name, str))
        known.update(name for view in graph.views for name in view.via)
        unused = [name for name in columns if name not in known]
        check_unused(unused, hidden, matched=bool(used))
    return Data(codes, _joined(graph, values, blocks), likelihoods)


def _checked_values(variable: Vector, values: FloatArray) -> FloatArray:
    if values.shape[1] != variable.dim and np.isnan(values).all():
        values = np.full((len(values), variable.dim), np.nan)
    if values.shape[1] != variable.dim:
        raise DataError(
            f"{variable.name!r} has {variable.dim} entries, but its data have {values.shape[1]}."
        )
    if not isinstance(variable, Count) and is_moderate(values):
        return np.ascontiguousarray(values)
    bad, problem = np.isinf(values), "Use a finite number, or leave the cell empty."
    if isinstance(variable, Input):
        bad, problem = ~np.isfinite(values), "An input must be given, and finite, in every row."
    elif isinstance(variable, Count) and not bad.any():
        bad, problem = non_counts(values), "A count is a whole number from 0 up, below 2^63."
    if np.count_nonzero(bad):
        row, entry = np.argwhere(bad)[0]
        raise DataError(
            f"Column {variable.column_names[entry]!r}, row {row}: {values[row, entry]} is not "
            f"allowed. {problem}"
        )
    return np.ascontiguousarray(values)


def _require_inputs(graph: Graph, values: Container[int], plates: Container[int]) -> None:
    variables = graph.variables
    inputs = graph.kept.get(
        Input, lambda: [at for at, own in enumerate(variables.prototypes) if isinstance(own, Input)]
    )
    for position in inputs:
        if variables.starts[position] in plates:
            continue
        for number in range(*variables.starts[position : position + 2]):
            if number in values:
                continue
            variable = variables[number]
            raise DataError(
                f"The input {variable.name!r} is not given. An input is never modelled, so supply "
                f"{', '.join(map(repr, variable.column_names))}."
            )
