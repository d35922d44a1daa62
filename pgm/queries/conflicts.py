"""Which findings make evidence impossible."""

import math
from bisect import bisect_left
from typing import Any

from pgm.data.encoding import Evidence
from pgm.errors import DataError, ImpossibleEvidenceError
from pgm.graph.model import Model
from pgm.graph.variables import Input
from pgm.infer.junction_tree import JunctionTree
from pgm.queries.arguments import by_name, engine_for


def conflict(engine: JunctionTree | Model, evidence: Evidence) -> dict[str, Any]:
    """Findings that are impossible together, but possible without any one of them.

    Where there are several such sets, it favours the findings that come first. For c of n findings
    it takes about c log n passes. The set is empty if the model allows no state at all.

    Raises:
        DataError: if the evidence is possible.
    """
    engine = engine_for(engine)
    variables = engine.model.variables
    findings = by_name(engine.model.graph, evidence)
    inputs = [name for name in findings if isinstance(variables[name], Input)]
    suspects = [name for name in findings if name not in inputs]
    culprits: list[str] = []

    def impossible(count: int) -> bool:
        """Whether the culprits so far clash with the first `count` suspects."""
        chosen = {name: findings[name] for name in [*inputs, *culprits, *suspects[:count]]}
        try:
            return bool(engine.log_evidence(chosen) == -math.inf)
        except ImpossibleEvidenceError:
            return True

    end = len(suspects)
    if not impossible(end):
        raise DataError("The evidence is possible, so no findings conflict. Query it as it is.")
    # The last finding of the shortest impossible run is needed, and those after it are not.
    while end := bisect_left(range(end), True, key=impossible):
        end -= 1
        culprits.append(suspects[end])
    return {name: findings[name] for name in reversed(culprits)}
