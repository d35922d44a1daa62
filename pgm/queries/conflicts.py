"""Which findings make evidence impossible."""

import math
from bisect import bisect_left
from typing import Any

import numpy as np

from pgm.data.encoding import by_name
from pgm.errors import DataError, ImpossibleEvidenceError
from pgm.graph.model import Model
from pgm.graph.variables import Input
from pgm.infer.exact.junction_tree import JunctionTree
from pgm.queries.findings import Cell, Findings


def conflict(engine: JunctionTree | Model, evidence: Any) -> dict[str, Any]:
    """Findings that are impossible together, but possible without any one of them.

    Where there are several such sets, it favours the findings that come first. For c of n findings
    it takes about c log n passes. The set is empty if the model allows no state at all.

    Raises:
        DataError: if the evidence is possible.
    """
    findings = Findings.of(engine, evidence)
    variables, seen = findings.graph.variables, findings.data.observed()
    inputs = np.repeat(
        [isinstance(v, Input) for v in variables.prototypes], np.diff(variables.starts)
    )
    if findings.graph.is_slice:
        suspects, given = findings.cells(seen & ~inputs[:, None]), {}
    else:
        given = by_name(findings.graph, evidence)
        suspects = [Cell(v, 0) for v in map(variables.number, given) if not inputs[v]]
    places, culprits = np.array(suspects, dtype=np.int64).reshape(-1, 2), list[int]()

    def impossible(count: int) -> bool:
        """Whether the culprits so far clash with the first `count` suspects."""
        kept = seen & inputs[:, None]
        kept[tuple(places[[*culprits, *range(count)]].T)] = True
        try:
            return findings.only(kept).log_evidence() == -math.inf
        except ImpossibleEvidenceError:
            return True

    end = len(suspects)
    if not impossible(end):
        raise DataError("The evidence is possible, so no findings conflict. Query it as it is.")
    # The last finding of the shortest impossible run is needed, and those after it are not.
    while end := bisect_left(range(end), True, key=impossible):
        end -= 1
        culprits.append(end)
    found = {findings.name(suspects[at]): suspects[at] for at in reversed(culprits)}
    return {name: given[name] if given else _value(findings, at) for name, at in found.items()}


def _value(findings: Findings, cell: Cell) -> Any:
    data, variable = findings.data, findings.graph.variables[cell.variable]
    if data.codes[cell] >= 0:
        return variable.states[data.codes[cell]]
    own = (data.likelihoods if cell.variable in data.likelihoods else data.values)[cell.variable]
    return own[cell.row].squeeze().tolist()
