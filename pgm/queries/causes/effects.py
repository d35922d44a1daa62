"""The effect of an intervention, from a causal graph and observed cases."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import networkx as nx
import numpy as np

from pgm.arrays import FloatArray
from pgm.containers.frames import row_labels
from pgm.data.columns import categories, name_of, named_columns, state_codes
from pgm.data.encoded import Data
from pgm.data.names import check_unused
from pgm.data.sequences import read_weights
from pgm.display import Summarized, Summary
from pgm.errors import DataError, UnknownNameError, UnsupportedError, nearest_names, warn
from pgm.graph.graph import Graph
from pgm.graph.variables import Discrete
from pgm.infer.exact.workspace import Workspace
from pgm.infer.marginal import Marginal, labelled
from pgm.queries.arguments import require_model
from pgm.queries.causes.formulas import Cases, Probability, Sum, Term, text
from pgm.queries.causes.identification import CausalGraph
from pgm.queries.tables import Scope, Table
from pgm.structure.views import require_acyclic, to_networkx

#: A column with more distinct values than this, some of them fractions, is a measurement.
_MAX_LEVELS = 20


class Effect(Summarized):
    """The answer of `causal_effect`. As an array, and by its index, it is `table`.

    Attributes:
        table: P(outcome | do(treatment)), with the treatments' axes first.
        formula: How that follows from the probabilities of observed variables.
        adjustment: The variables that were adjusted for, or None if it took another formula.
    """

    def __init__(
        self, formula: Sum, adjustment: Scope | None, treatment: Scope, outcome: Scope, cases: Cases
    ) -> None:
        self._formula, self._cases, self._scope = formula, cases, treatment + outcome
        self._variables = [cases.variables[v] for v in self._scope]
        self._split, names = len(treatment), {v: own.name for v, own in cases.variables.items()}
        acts, results = (", ".join(names[v] for v in own) for own in (treatment, outcome))
        self.formula = f"P({results} | do({acts})) = {text(formula, names, self._scope)}"
        self.adjustment = None if adjustment is None else tuple(names[v] for v in adjustment)
        self.table = labelled(self._estimate(cases), self._variables)

    def _estimate(self, cases: Cases) -> FloatArray:
        found = cases.value(self._formula)
        if found.unknown.any():
            raise DataError(
                f"The data have no case with {found.lacking}, which the effect needs: "
                f"{self.formula}. Collect such cases, merge rare states, or keep to the part of "
                "the population in which every treatment occurs."
            )
        table = Table(found.scope, found.values).over(self._scope)
        table = table / table.sum(axis=tuple(range(self._split, table.ndim)), keepdims=True)
        return np.broadcast_to(table, [variable.size for variable in self._variables])

    def resample(self, resamples: int = 1000, rng: Any = None) -> FloatArray:
        """(resamples, *table.shape) estimates by the Bayesian bootstrap, which loses no rare case.

        Whole weights count cases. With any others, each row is one case.
        """
        if not (isinstance(resamples, Integral) and resamples > 0):
            raise DataError(f"`resamples` is a whole number from 1 up, not {resamples!r}.")
        cases, random = self._cases, np.random.default_rng(rng)
        are_counts = not (cases.weights % 1).any()
        scales = np.ones(len(cases.weights)) if are_counts else cases.weights
        rows, inverse = np.unique([*cases.codes.values(), scales], axis=1, return_inverse=True)
        counts = np.bincount(inverse.ravel(), cases.weights / scales)
        cases = cases._replace(
            codes=dict(zip(cases.codes, rows[:-1].astype(np.int64), strict=True))
        )
        draws = (cases._replace(weights=rows[-1] * random.gamma(counts)) for _ in range(resamples))
        return np.array([*map(self._estimate, draws)])

    def interval(
        self, level: float = 0.95, resamples: int = 1000, rng: Any = None
    ) -> tuple[Marginal, Marginal]:
        """The lower and upper ends of each entry's central interval, from `resample`."""
        if not (isinstance(level, Real) and 0 < level < 1):
            raise DataError(f"`level` lies between 0 and 1, such as 0.95, not {level!r}.")
        ends = np.quantile(
            self.resample(resamples, rng), [(1 - level) / 2, (1 + level) / 2], axis=0
        )
        return labelled(ends[0], self._variables), labelled(ends[1], self._variables)

    def to_pandas(self) -> Any:
        """A Series by the states of the treatments and outcomes."""
        return self.table.to_pandas()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        return np.array(self.table, dtype=dtype, copy=copy)

    def __getitem__(self, key: Any) -> Any:
        return self.table[key]

    def summary(self) -> Summary:
        header = [
            f"do({v.name})" if n < self._split else v.name for n, v in enumerate(self._variables)
        ]
        rows = ((*states, chance) for states, chance in self.table.to_dict().items())
        return Summary(self.formula, [*header, "probability"], rows)


def causal_effect(
    dag: Any, frame: Any, treatment: Any, outcome: Any, weights: Any = None
) -> Effect:
    """P(outcome | do(treatment)) from the frequencies in observed data.

    Args:
        dag: A networkx `DiGraph`, or a `Graph`. A node with no column is hidden.
        frame: Cases. A `Graph` names the states; otherwise they are the sorted values of a column.
        treatment: A variable, or several.
        outcome: Likewise.
        weights: One for each row, or the name of a column.

    Raises:
        UnsupportedError: If the graph does not identify the effect.
        DataError: If the data lack cases that it needs.
    """
    numbered, (columns, rows) = _numbered(dag), named_columns(frame)
    numbers = {name: node for node, name in numbered.nodes(data="name")}
    acts, results = (_nodes(numbers, columns, own) for own in (treatment, outcome))
    for both in set(acts) & set(results):
        raise DataError(f"{[*numbers][both]!r} is both treatment and outcome. Name it once.")
    unused = [name for name in columns if name not in numbers and name != str(weights)]
    check_unused(unused, [Discrete(name, 1) for name in numbers if name not in columns], True)
    by_row = np.ones(rows)
    if weights is not None:
        shell = Data(np.empty((0, rows), dtype=np.int32))
        by_row = read_weights(weights, columns, shell, row_labels(frame))
    graph = CausalGraph(numbered, {node for name, node in numbers.items() if name in columns})
    acting = graph.acting(acts, results)
    adjustment = graph.adjustment(acting, results) if acting else ()

    def estimated(formula: Sum, adjusted: Scope | None) -> Effect:
        needed = {v: numbered.nodes[v] for v in sorted({*acts, *_named(formula)})}
        return Effect(formula, adjusted, acts, results, _cases(needed, columns, by_row))

    if adjustment is None:
        return estimated(graph.formula(acting, results), None)
    terms = [
        Probability(results, acting + adjustment),
        *[Probability(adjustment)] * bool(adjustment),
    ]
    try:
        return estimated(Sum(adjustment, (*terms,)), adjustment)
    except DataError as refusal:
        # The general formula uses more of the graph's independences, so it may need fewer cases.
        try:
            return estimated(graph.formula(acting, results), None)
        except (DataError, UnsupportedError):
            raise refusal from None


def _numbered(dag: Any) -> nx.DiGraph:
    if not isinstance(dag, nx.DiGraph | Graph):
        dag = require_model(dag, "as `dag` a networkx DiGraph, a pgm.Graph or a pgm.Model").graph
    if isinstance(dag, Graph):
        if dag.is_slice:
            raise UnsupportedError("One slice does not show all paths. Pass graph.unroll(steps).")
        dag = to_networkx(dag, "directed")
    require_acyclic(dag)
    numbers = {node: number for number, node in enumerate(nx.topological_sort(dag))}
    numbered = nx.DiGraph()
    for node, number in numbers.items():
        numbered.add_node(number, name=name_of(node), variable=dag.nodes[node].get("variable"))
    numbered.add_edges_from((numbers[tail], numbers[head]) for tail, head in dag.edges())
    if len(set(map(name_of, numbers))) < len(numbers):
        raise DataError("Two nodes of `dag` have the same name as strings. Rename one.")
    return numbered


def _nodes(numbers: Mapping[str, int], columns: Mapping[str, Any], given: Any) -> Scope:
    names = [*map(name_of, given if isinstance(given, list | tuple | set) else [given])]
    if not names:
        raise DataError("Name at least one treatment and one outcome.")
    for name in names:
        if name not in numbers:
            raise UnknownNameError(
                f"The graph has no node {name!r}. {nearest_names(name, numbers)}"
            )
        if name not in columns:
            raise UnknownNameError(
                f"The data have no column {name!r}, but treatment and outcome must be observed. "
                f"{nearest_names(name, columns)}"
            )
    return tuple(dict.fromkeys(numbers[name] for name in names))


def _named(term: Term) -> set[int]:
    if isinstance(term, Probability):
        return set(term.free)
    parts: Sequence[Term] = term.terms if isinstance(term, Sum) else (term.top, term.bottom)
    return set[int]().union(*map(_named, parts))


def _cases(nodes: Mapping[int, Any], columns: Mapping[str, Any], weights: FloatArray) -> Cases:
    """The rows that have all of these nodes."""
    variables = {v: _variable(own["name"], own["variable"], columns) for v, own in nodes.items()}
    codes = {v: state_codes(own, columns[own.name]) for v, own in variables.items()}
    whole = np.min([*codes.values()], axis=0) >= 0
    if not weights[whole].any():
        names = ", ".join(repr(variable.name) for variable in variables.values())
        raise DataError(f"No row with a weight above 0 has all of {names}. Give some that do.")
    if not whole.all():
        names = ", ".join(repr(variables[v].name) for v, own in codes.items() if own.min() < 0)
        warn(
            f"{(~whole).sum():,} of {len(whole):,} rows are left out for gaps in {names}. That "
            "biases the effect unless the gaps fell at random."
        )
    kept = whole & (weights > 0)
    return Cases(variables, {v: own[kept] for v, own in codes.items()}, weights[kept], Workspace())


def _variable(name: str, declared: Any, columns: Mapping[str, Any]) -> Discrete:
    if isinstance(declared, Discrete):
        return declared
    states = categories(name, columns[name], declared=True)
    if len(states) > _MAX_LEVELS and any(isinstance(state, float) for state in states):
        raise UnsupportedError(
            f"Column {name!r} has {len(states):,} different numbers, but an effect is estimated "
            "from the frequencies of states. Bin it, as with pandas.qcut."
        )
    return Discrete(name, states)
