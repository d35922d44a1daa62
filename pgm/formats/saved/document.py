"""Any model or graph as JSON, as docs/reference/saved-format.md specifies."""

import contextlib
import json
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pgm.arrays import Array
from pgm.errors import FormatError, ModelError, PgmError
from pgm.formats import limits, unread
from pgm.formats.json_text import locate, parse_json
from pgm.formats.saved.classes import dump_instance, load_instance
from pgm.formats.saved.classes import register_family as register_family
from pgm.formats.saved.starts import with_definite_starts
from pgm.formats.saved.values import dump_array, load_array, typed, whole
from pgm.formats.source import Source
from pgm.graph.factors import Factor, Member, Start, conditional, diffuse, potential, stationary
from pgm.graph.family import Family
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.parameters import Block, Parameter, Prior
from pgm.graph.registry import Variables
from pgm.graph.variables import Count, Discrete, Input, Plate, Real, Selection, Variable, Vector

VERSION = 1

_VECTORS = {"real": Real, "count": Count, "input": Input}
_STARTS = {"stationary": stationary, "diffuse": diffuse}
_ROLES = ("children", "switches", "inputs")


def lines(saved: Model | Graph) -> Iterator[str]:
    """The document, with a line for each variable, block and factor."""
    graph = saved.graph if isinstance(saved, Model) else saved
    declared = graph.factors[: len(graph.factors) - len(graph.derived)]
    keys = dict.fromkeys(b.key for bound in graph.bindings[: len(declared)] for b in bound.values())
    values = saved.parameters if isinstance(saved, Model) else {}
    _check_limits(declared)
    factors = (_dump_factor(graph, number) for number in range(len(declared)))
    sections: dict[str, list[Any]] = {
        "variables": [_dump_group(group) for group in graph.variables.groups],
        "parameters": [_dump_block(graph.blocks[key], values.get(key)) for key in keys],
        "factors": [next(factors) for _ in graph.repeated],
        "initial": [
            {"rule": item.rule, "variable": item.variable.name}
            if isinstance(item, Start)
            else next(factors)
            for item in graph.initial
        ],
    }
    kind = "model" if isinstance(saved, Model) else "graph"
    yield f'{{"format": "pgm", "version": {VERSION}, "kind": "{kind}",'
    yield f'"name": {_json(graph.name)},'
    for key, entries in sections.items():
        yield f'"{key}": ['
        yield ",\n".join(f"  {_json(entry)}" for entry in entries)
        yield "],"
    positions = {name: [float(x) for x in at] for name, at in graph.positions.items()}
    finite = {name: at for name, at in positions.items() if all(map(math.isfinite, at))}
    yield f'"labels": {_json(graph.labels)},\n"positions": {_json(finite)}}}'


def _json(entry: Any) -> str:
    return json.dumps(entry, allow_nan=False)


def _dump_group(group: Variable | Plate) -> dict[str, Any]:
    variable = group.prototype if isinstance(group, Plate) else group
    entry: dict[str, Any] = {"name": variable.name, "kind": type(variable).__name__.lower()}
    if type(variable) is Discrete:
        entry["states"] = variable.states
    elif isinstance(variable, Vector) and type(variable) in _VECTORS.values():
        entry |= {"dim": variable.dim, "columns": variable.columns}
    else:
        raise FormatError(
            f"{variable.name!r} is no Discrete, Real, Count or Input. Use one of them."
        )
    if variable.constant:
        entry["constant"] = True
    if variable.per is not None:
        entry["per"] = variable.per
    if isinstance(group, Plate):
        entry["plate"] = group.shape
    return entry


def _dump_block(block: Block, fitted: Array | None) -> dict[str, Any]:
    entry: dict[str, Any] = {"key": block.key}
    arrays = {"value": block.value, "frozen": block.frozen, "index": block.index}
    if fitted is not None and fitted is not block.value and fitted.size:
        arrays["fitted"] = fitted
    for option, array in arrays.items():
        if array is not None:
            # What was given once for all the copies of a plate is saved once.
            while array.size and array.ndim and array.strides[0] == 0:
                array = array[0, ...]
            entry[option] = dump_array(array)
    if block.prior is not None:
        entry["prior"] = dump_instance(block.prior)
    return entry


def _dump_factor(graph: Graph, number: int) -> dict[str, Any]:
    factor = graph.factors[number]
    entry: dict[str, Any] = {"family": dump_instance(factor.family)}
    entry |= {role: [_dump_member(m) for m in getattr(factor, role)] for role in _ROLES}
    entry["parameters"] = {}
    for name, binding in graph.bindings[number].items():
        parameter = factor.parameters.get(name, Parameter())
        use: dict[str, Any] = {"key": binding.key}
        if parameter.key:
            use["named"] = True
        if parameter.by is not None:
            use["by"] = parameter.by
        entry["parameters"][name] = use
    if factor.when:
        entry["when"] = list(factor.when.items())
    if factor.shared:
        entry["shared"] = True
    return entry


def _dump_member(member: Member) -> Any:
    if isinstance(member, Selection):
        positions = dump_array(np.asarray(member.positions))
        return {"plate": member.plate.name, "positions": positions, "lag": int(member.lag)}
    if member.via:
        return {"name": member.name, "at": member.via}
    return {"name": member.name, "lag": int(member.lag)} if member.lag else member.name


def _check_limits(factors: tuple[Factor, ...]) -> None:
    """A few bytes can declare a vast block, so their sizes are summed beforehand."""
    blocks: dict[object, int] = {}
    for factor in factors:
        for name, (shape, _) in factor.family.shapes(factor.signature).items():
            parameter: Any = factor.parameters.get(name, Parameter())
            by = range(len(factor.switches)) if parameter.by is None else parameter.by
            sets = factor.parameter_copies * math.prod(factor.sizes[at] for at in by)
            key = parameter.key or (id(factor), name)
            entries = max(sets * math.prod(shape), factor.set_count, blocks.get(key, 0))
            blocks[key] = entries
    if sum(blocks.values()) > limits.MAX_TABLE_ENTRIES:
        raise FormatError(
            f"The parameters have {sum(blocks.values()):,} entries, over the limit of "
            f"{limits.MAX_TABLE_ENTRIES:,} for a saved file. Tie or shrink the largest."
        )


def parse(source: Source) -> Model | Graph:
    document = parse_json(source)
    if not isinstance(document, dict) or document.get("format") != "pgm":
        raise source.error(
            0,
            'This JSON lacks "format": "pgm", so it is no model that pgm saved. '
            "Save another tool's model as BIF.",
        )
    with _reading(source, "version"):
        version = whole(document["version"])
    if version != VERSION:
        raise source.error(
            locate(source, "version"),
            f"The file has format version {version}, and this pgm reads version {VERSION}. "
            + ("A newer pgm wrote it; upgrade to read it." if version else "Correct it."),
        )
    saved = _Reader(source, document).read()
    unread.record(saved.graph if isinstance(saved, Model) else saved, source, [])
    return saved


@contextlib.contextmanager
def _reading(source: Source, *path: str | int) -> Iterator[None]:
    """Turn whatever a malformed entry causes into an error at that entry's line."""
    try:
        yield
    except PgmError as error:
        raise source.error(locate(source, *path), str(error)) from error
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        raise source.error(
            locate(source, *path),
            f"The saved model is damaged: {cause}. Correct the entry, or save the model again.",
        ) from error


class _Reader:
    def __init__(self, source: Source, document: dict[str, Any]) -> None:
        self.source = source
        self.document = document
        self.groups = tuple(self._each("variables", _load_group))
        with _reading(source, "variables"):
            self.variables = Variables(self.groups)
        self.plates = {group.name: group for group in self.groups if isinstance(group, Plate)}
        self.blocks = dict(self._each("parameters", _load_block))

    def _each(self, section: str, load: Any) -> list[Any]:
        with _reading(self.source, section):
            entries = typed(self.document[section], list)
        loaded = []
        for number, entry in enumerate(entries):
            with _reading(self.source, section, number):
                loaded.append(load(entry))
        return loaded

    def read(self) -> Model | Graph:
        document = self.document
        repeated, initial = self._each("factors", self._factor), self._each("initial", self._start)
        with _reading(self.source, "name"):
            title = typed(document["name"], str)
        with _reading(self.source, "labels"):
            labels = {name: typed(text, str) for name, text in document["labels"].items()}
        with _reading(self.source, "positions"):
            positions = {k: (float(x), float(y)) for k, (x, y) in document["positions"].items()}
        with _reading(self.source, "kind"):
            is_model = {"model": True, "graph": False}[document["kind"]]
        with _reading(self.source, "parameters"):
            factors = (*repeated, *(item for item in initial if isinstance(item, Factor)))
            _check_limits(factors)
            graph = Graph(
                repeated,
                initial=initial,
                variables=self.groups,
                name=title,
                labels=labels,
                positions=positions,
            )
            if not is_model:
                return with_definite_starts(graph, {})
            entries = [
                e for key in ("factors", "initial") for e in document[key] if "rule" not in e
            ]
            fitted = {
                bound[name].key: value
                for entry, bound in zip(entries, graph.bindings, strict=False)
                for name, use in entry["parameters"].items()
                if (value := self.blocks[use["key"]][1]) is not None
            }
            return Model(with_definite_starts(graph, fitted), fitted)

    def _start(self, entry: Any) -> Factor | Start:
        if "rule" not in entry:
            return self._factor(entry)
        name = typed(entry["variable"], str)
        variable = self.plates[name].prototype if name in self.plates else self.variables[name]
        return _STARTS[entry["rule"]](variable)

    def _factor(self, entry: Any) -> Factor:
        family = load_instance(entry["family"], Family)
        children, switches, inputs = ([*map(self._member, typed(entry[r], list))] for r in _ROLES)
        options: Any = {"switch": switches, "inputs": inputs}
        options["shared"] = typed(entry.get("shared", False), bool)
        # A file states which states are on wherever it matters, so names are never asked.
        family = family.bound(
            Factor(family, (*children,), inputs=(*inputs,)).signature, by_name=False
        )
        if family.directed:
            (child,) = children
            factor = conditional(child, family, **options)
        else:
            factor = potential(children, family, **options)
        parameters = {}
        for name, use in entry["parameters"].items():
            by = tuple(whole(at, len(switches)) for at in use["by"]) if "by" in use else None
            key = use["key"] if typed(use.get("named", False), bool) else None
            parameters[name] = replace(self.blocks[use["key"]][0], key=key, by=by)
        when = {
            whole(at, len(switches)): tuple(whole(state, factor.sizes[at]) for state in states)
            for at, states in entry.get("when", ())
        }
        return replace(factor, parameters=parameters, when=when)

    def _member(self, entry: Any) -> Any:
        if isinstance(entry, str):
            return self.variables[entry]
        if "at" in entry:
            return self.variables[typed(entry["name"], str)].at(*typed(entry["at"], list))
        if "plate" not in entry:
            return self.variables[typed(entry["name"], str)].lagged(typed(entry["lag"], int))
        plate, positions = self.plates[entry["plate"]], load_array(entry["positions"])
        if positions.dtype.kind != "i" or positions.ndim != 1:
            raise TypeError("a plate's positions are a flat array of integers")
        if not 0 <= positions.min() <= positions.max() < len(plate):
            raise ModelError(f"A position lies outside the plate {plate.name!r}. Correct it.")
        lag = plate.prototype.lagged(typed(entry["lag"], int)).lag
        return Selection(plate, positions.astype(np.int64), lag)


def _load_group(entry: Any) -> Variable | Plate:
    name, constant = entry["name"], typed(entry.get("constant", False), bool)
    per = entry.get("per")
    variable: Variable
    if entry["kind"] == "discrete":
        states = [typed(state, str) for state in typed(entry["states"], list)]
        variable = Discrete(name, states, constant=constant, per=per)
    else:
        kind = _VECTORS[entry["kind"]]
        columns = tuple(typed(column, str) for column in typed(entry["columns"], list))
        variable = kind(name, whole(entry["dim"]), columns=columns, constant=constant, per=per)
    return Plate(variable, tuple(map(whole, entry["plate"]))) if "plate" in entry else variable


def _load_block(entry: Any) -> tuple[str, tuple[Parameter, Array | None]]:
    """A block's key, its options as declared, and its fitted value if that is another."""
    options: Any = {k: load_array(entry[k]) for k in ("value", "frozen", "index") if k in entry}
    if "prior" in entry:
        options["prior"] = load_instance(entry["prior"], Prior)
    fitted = load_array(entry["fitted"]) if "fitted" in entry else None
    return typed(entry["key"], str), (Parameter(**options), fitted)
