"""What to observe next."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import entr, rel_entr

from pgm.display import Summarized, Summary
from pgm.graph.model import Model
from pgm.graph.variables import Variable
from pgm.infer.exact.junction_tree import JunctionTree
from pgm.queries.findings import Findings


@dataclass(frozen=True, repr=False, eq=False)
class Information(Summarized, Mapping[str, float]):
    """Each variable's mutual information with `target` in nats, by name, the largest first.

    Attributes:
        entropy: The target's, given the evidence. No observation can give more.
    """

    target: str
    entropy: float
    nats: Mapping[str, float]

    def __getitem__(self, name: str) -> float:
        return self.nats[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.nats)

    def __len__(self) -> int:
        return len(self.nats)

    def summary(self) -> Summary:
        title = f"Mutual information with {self.target}, whose entropy is {self.entropy:.6g} nats"
        return Summary(title, ["variable", "nats"], self.nats.items())


def mutual_information(
    engine: JunctionTree | Model, target: str | Variable, evidence: Any = None
) -> Information:
    """I(target; X | evidence) for every other discrete variable X that has no hard evidence.

    It is the expected fall in the target's entropy from observing X. All of them together take one
    pass for each state of the target, and one more.
    """
    findings = Findings.of(engine, evidence)
    graph, cell = findings.graph, findings.target(target)
    chances = findings.probabilities()[findings.states(cell)]
    possible = np.flatnonzero(chances)
    certain = np.eye(len(chances))[possible]
    given = np.array([findings.weighted(cell, own).probabilities() for own in certain])
    joint = chances[possible, None, None] * given
    # Divided by the target's chance, so that no product of two small numbers underflows.
    divergence = rel_entr(np.where(joint > 0, given, 0.0), joint.sum(axis=0))
    by_state = np.tensordot(chances[possible], divergence, 1)
    hidden = findings.cells((findings.data.codes < 0) & (graph.variables.sizes > 0)[:, None])
    nats = {
        findings.name(other): max(float(by_state[findings.states(other)].sum()), 0.0)
        for other in hidden
        if other != cell
    }
    ranked = dict(sorted(nats.items(), key=lambda item: -item[1]))
    return Information(findings.name(cell), float(entr(chances).sum()), ranked)
