"""Whether the observed variables determine the parameters.

The derivative of the map from parameters to the observed distribution has the rank of the scores
of enough observations. That rank is the same at almost every point, and nowhere higher.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from pgm.arguments import count_of, generator
from pgm.arrays import BoolArray, FloatArray, Seed
from pgm.data.encoded import GAP, Data
from pgm.data.encoding import encode
from pgm.display import Summarized, Summary
from pgm.errors import BudgetError, DataError, ModelError, UnsupportedError, warn
from pgm.graph.generic import generic_inputs, generic_value
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Count, Input
from pgm.infer.ancestral import sample
from pgm.infer.exact.junction_tree import JunctionTree
from pgm.learn.counting import count_parameters, learned_keys
from pgm.learn.gradient.packing import Packing
from pgm.lower.plates import Plates

MAX_PARAMETERS = 2000
_STEP, _MAX_STEPS = 1e-3, 100
#: A singular value counts if it is this many times the error of the scores. The rank is clear if
#: none that counts is within `_GAP` times that.
_MARGIN, _GAP = 10.0, 1000.0
_FAR = 1e4
#: For each point that is tried: the spread of its values, and the observations for each parameter.
_ATTEMPTS = ((1.0, 2), (1.5, 6), (2.0, 6), (1.0, 20))


@dataclass(frozen=True, repr=False)
class Identifiability(Summarized):
    """What `identifiable` found. It is true if the rank is the number of parameters.

    Attributes:
        rank: The number of directions in which the observed distribution can change.
        n_parameters: The number of free parameters, as a fit counts them.
        groups: Those that can move together and change nothing, such as `y.weights[0, 2]`. An
            entry of a row that sums to one stands for its ratio to the last.
        is_clear: False if some directions are so weak that rounding may hide others. The rank is
            then a lower bound.
    """

    rank: int
    n_parameters: int
    groups: tuple[tuple[str, ...], ...] = ()
    is_clear: bool = True

    def __bool__(self) -> bool:
        return self.rank == self.n_parameters

    def summary(self) -> Summary:
        verdict = "Identifiable" if self else "Not identifiable" if self.is_clear else "Undecided"
        rank = f"rank {'' if self.is_clear else 'at least '}{self.rank}"
        rows = [
            ("move together" if len(group) > 1 else "has no effect", ", ".join(group))
            for group in self.groups
        ]
        return Summary(f"{verdict}: {self.n_parameters} parameters, {rank}", rows=rows)


class _Rank(NamedTuple):
    rank: int
    gap: float
    groups: tuple[tuple[str, ...], ...]


def identifiable(
    graph: Graph | Model,
    observed: Iterable[Any] | str,
    *,
    steps: int | None = None,
    table: Any = None,
    rng: Seed = 0,
) -> Identifiability:
    """Whether `observed` determines the free parameters, up to finitely many relabellings.

    The answer holds at almost every value of them, so any values that the graph has are ignored.
    Frozen entries, structural zeros and ties are kept.

    Args:
        graph: A graph or model that has exact inference given `observed`.
        observed: Names of variables or plates. Inputs always are observed.
        steps: The length of a slice graph's sequences. By default, three for each joint state or
            real entry that a step hands on, up to 100.
        table: For a graph with `per`, a small frame. Its groups, inputs and unmodelled parents are
            the design, which is taken to be repeated without end.
        rng: Seeds the points and the observations.
    """
    graph = graph.graph if isinstance(graph, Model) else graph
    if not isinstance(graph, Graph):
        raise ModelError(f"Pass a pgm.Graph or a pgm.Model, not a {type(graph).__name__}.")
    if graph.views and table is None:
        raise UnsupportedError(
            "What grouped data identify depends on their groups. Pass a small `table`."
        )
    if table is not None and not graph.views:
        raise DataError("`table` is for graphs with `per`, and this one has none. Leave it out.")
    if steps is not None:
        count_of("steps", steps)
        if not graph.is_slice:
            raise DataError("`steps` is for slice graphs, and this graph names no earlier value.")
    is_one = isinstance(observed, str) or not isinstance(observed, Iterable)
    seen = _marked(graph, [observed] if is_one else observed)
    if not seen.any():
        raise DataError("`observed` names no variable. List those of which there are data.")
    plates = None if table is None else Plates(graph, encode(graph, table))
    found = _identified(graph, seen, steps, generator(rng), plates=plates)
    if not found.is_clear:
        warn(
            f"Some of the {found.n_parameters} parameters are so weakly determined that rounding "
            f"may hide others, so the rank of {found.rank} is only a lower bound."
        )
    return found


def all_but(graph: Graph, hidden: Iterable[str]) -> list[str]:
    """The names of the other variables."""
    return [
        name
        for name, out in zip(graph.variables.names, _marked(graph, hidden), strict=True)
        if not out
    ]


def unidentified(packing: Packing, hidden: Iterable[str], keys: list[str]) -> BoolArray:
    """The coordinates of these blocks that no amount of data determines, as far as is clear."""
    graph, found = packing.model.graph, Identifiability(0, 0)
    seen = ~_marked(graph, hidden)
    if keys and not graph.views and seen.any() and not seen.all():
        with suppress(UnsupportedError):
            found = _identified(graph, seen, None, np.random.default_rng(0), keys)
    moving = {name for group in found.groups for name in group if found.is_clear}
    return np.array([name in moving for name in packing.names], dtype=bool)


def _marked(graph: Graph, names: Iterable[Any]) -> BoolArray:
    marks = np.zeros(len(graph.variables), dtype=bool)
    for item in names:
        name = str(getattr(item, "name", item))
        marks[graph.variables.plate(name) or graph.variables.number(name)] = True
    return marks


def _identified(
    graph: Graph,
    seen: BoolArray,
    steps: int | None,
    rng: np.random.Generator,
    keys: list[str] | None = None,
    plates: Plates | None = None,
) -> Identifiability:
    """Points are tried until one has full rank, or two agree clearly on the highest."""
    count = (
        count_parameters(graph)
        if keys is None
        else Packing(_generic_model(graph, 1.0, rng), keys).size
    )
    if count > MAX_PARAMETERS:
        raise BudgetError(
            f"The graph has {count:,} free parameters, and identifiability is decided for up to "
            f"{MAX_PARAMETERS:,}. Freeze some, or ask about a smaller graph of the same form."
        )
    if not count:
        return Identifiability(0, 0)
    if graph.is_slice and steps is None:
        steps = _long_enough(graph)
    plain, design = (graph, None) if plates is None else (plates.graph, plates.data)
    if plates is not None:
        seen = np.isin(
            np.arange(len(plain.variables)),
            np.r_[*map(plates.members, np.flatnonzero(seen).tolist())],
        )
    found, can_be_clear = list[_Rank](), _has_plain_units(graph, design)
    for spread, share in _ATTEMPTS:
        packing = Packing(_generic_model(graph, spread, rng), keys)
        data = _observations(packing.model.on(plain), seen, steps, share * count + 100, rng, design)
        found.append(_rank_at(packing, plain, data, rng))
        best = max(found)
        if best.rank >= count:
            return Identifiability(count, count)
        if can_be_clear and best.gap > _GAP and sum(own.rank == best.rank for own in found) > 1:
            return Identifiability(best.rank, count, best.groups)
    return Identifiability(best.rank, count, best.groups, can_be_clear and best.gap > _GAP)


def _has_plain_units(graph: Graph, design: Data | None) -> bool:
    """Free values are drawn near one. Known ones far from that hide directions without a trace."""
    sizes = [np.nan_to_num(np.abs(own)).max() for own in (design.values if design else {}).values()]
    for block in graph.blocks.values():
        if block.frozen is not None and block.value is not None:
            size = np.abs(block.value).max(where=block.frozen, initial=0.0)
            if block.constraint == "real":
                sizes.append(size)
            elif block.factor is not None and block.factor.family.has("linear_gaussian"):
                sizes.append(math.sqrt(size))
    return all(1 / _FAR <= size <= _FAR for size in sizes if size)


def _long_enough(graph: Graph) -> int:
    reach: dict[int, int] = {v: 1 for v, own in enumerate(graph.variables) if own.constant}
    for instance in graph.instances():
        for variable, lag in zip(instance.variables, instance.lags, strict=True):
            reach[variable] = max(reach.get(variable, 0), lag)
    sizes = graph.variables.sizes.tolist()
    states = math.prod(sizes[v] ** lag for v, lag in reach.items() if sizes[v])
    entries = sum(graph.variables[v].width * lag for v, lag in reach.items() if not sizes[v])
    return int(min(3 * (states + entries), _MAX_STEPS) + graph.lag)


def _rank_at(packing: Packing, plain: Graph, data: Data, rng: np.random.Generator) -> _Rank:
    point = packing.pack(packing.model)

    def log_likelihoods(vector: FloatArray) -> FloatArray:
        logs = JunctionTree(packing.unpack(vector).on(plain)).log_likelihoods(data)
        # A diffuse start leaves a constant that is no part of the distribution.
        return np.asarray(logs - logs.mean())

    scores = np.array([_slope(log_likelihoods, point, axis) for axis in np.eye(len(point))]).T
    # Slopes along other directions have errors of their own, which measure those of the scores.
    probes = rng.standard_normal((3, len(point))) / math.sqrt(len(point))
    errors = [_slope(log_likelihoods, point, probe) - scores @ probe for probe in probes]
    size = np.linalg.norm(1 + np.abs(JunctionTree(packing.model.on(plain)).log_likelihoods(data)))
    rounding = np.finfo(np.float64).eps * size / _STEP
    noise = _MARGIN * max(np.linalg.norm(errors, axis=1).max(), rounding)
    _, values, axes = np.linalg.svd(np.linalg.qr(scores, mode="r"))
    rank = int(np.count_nonzero(values > noise))
    gap = float(values[rank - 1] / noise) if rank else math.inf
    linked = np.abs(axes[rank:].T @ axes[rank:]) > np.clip(1 / gap, 1e-9, 1e-2)
    labels, names = connected_components(linked, directed=False)[1], np.array(packing.names)
    moving = dict.fromkeys(labels[linked.any(axis=1)].tolist())
    return _Rank(rank, gap, tuple(tuple(names[labels == label].tolist()) for label in moving))


def _slope(
    function: Callable[[FloatArray], FloatArray], point: FloatArray, direction: FloatArray
) -> FloatArray:
    """A central difference of the fourth order."""
    near, far = (
        function(point + step * direction) - function(point - step * direction)
        for step in (_STEP, 2 * _STEP)
    )
    return (8 * near - far) / (12 * _STEP)


def _generic_model(graph: Graph, spread: float, rng: np.random.Generator) -> Model:
    """Milder values are drawn until there is a stationary start, with room to move around it."""
    keys = learned_keys(graph)
    for shrink in 0.8 ** np.arange(30):
        values = {key: generic_value(graph.blocks[key], spread * shrink, rng) for key in keys}
        try:
            packing = Packing(model := Model(graph, values))
            packing.unpack(1.1 * packing.pack(model))
        except ModelError as error:
            refusal = error
        else:
            return model
    raise refusal


def _observations(
    model: Model,
    seen: BoolArray,
    steps: int | None,
    cases: int,
    rng: np.random.Generator,
    design: Data | None,
) -> Data:
    """Draws in which each state that a table allows is as likely as another.

    What no factor models is random, unless the one case of `design` gives it.
    """
    graph, rows = model.graph, cases * (steps or 1)
    lengths = None if steps is None else np.full(cases, steps)
    codes = np.full((len(graph.variables), rows), GAP, dtype=np.int32)
    values, modelled, ranged = {}, set[int](), generic_inputs(graph, rows, rng)
    for scopes, span in zip(graph.scopes, graph.spans, strict=True):
        modelled.update(scopes[:, -1:].ravel().tolist() if 0 in span else ())
    for number, variable in enumerate(graph.variables):
        repeats = (steps or 1) if variable.constant else 1
        if number in graph.covariates:
            codes[number] = rng.integers(variable.width + 1, size=rows // repeats).repeat(repeats)
            if design is not None and design.codes[number, 0] >= 0:
                codes[number] = design.codes[number, 0]
        elif not graph.variables.sizes[number] and number not in modelled:
            drawn = rng.normal(size=(rows // repeats, variable.width))
            values[number] = ranged.get(number, drawn)[: len(drawn)].repeat(repeats, 0)
            if design is not None and number in design.values:
                values[number] = design.values[number].repeat(rows, 0)
    derived = {b.key for start in graph.derived for b in graph.bindings[start].values()}
    even = {
        key: (value > 0) / (value > 0).sum(axis=-1, keepdims=True)
        for key, value in model.parameters.items()
        if graph.blocks[key].constraint == "simplex" and key not in derived
    }
    given = Data(codes, values, lengths=lengths)
    rates = [
        key
        for key, block in graph.blocks.items()
        if block.constraint == "nonnegative"
        and block.factor is not None
        and isinstance(block.factor.scope[-1], Count)
    ]
    # Small counts take too few different values to show a high rank.
    parts = [
        sample(
            model.with_parameters(even | {key: scale * model.parameters[key] for key in rates}),
            rng=rng,
            given=given.cases(part * cases // 3, (part + 1) * cases // 3),
        )
        for part, scale in enumerate((1, 4, 16))
    ]
    draws = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    data = encode(graph, draws, lengths=lengths)
    kept = seen | (codes[:, 0] >= 0)
    reals = {
        v: value
        for v, value in data.values.items()
        if kept[v] or isinstance(graph.variables[v], Input)
    }
    return replace(data, codes=np.where(kept[:, None], data.codes, GAP), values=reals)
