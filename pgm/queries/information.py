"""What to observe next."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, rel_entr

from pgm.data.encoding import Evidence, encode_evidence
from pgm.display import Summarized, Summary
from pgm.graph.model import Model
from pgm.graph.variables import Variable
from pgm.infer.junction_tree import JunctionTree
from pgm.queries.arguments import by_name, engine_for, unobserved_target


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
    engine: JunctionTree | Model, target: str | Variable, evidence: Evidence | None = None
) -> Information:
    """I(target; X | evidence) for every other discrete variable X that has no hard evidence.

    It is the expected fall in the target's entropy from observing X. All of them together take one
    pass for each state of the target, and one more.
    """
    engine = engine_for(engine)
    graph = engine.model.graph
    findings = by_name(graph, evidence)
    variable = unobserved_target(graph, target, findings)
    hidden = (encode_evidence(graph, findings).codes[:, 0] < 0) & (graph.variables.sizes > 0)
    hidden[graph.variables.number(variable)] = False
    names = [graph.variables[number].name for number in np.flatnonzero(hidden)]

    chances = np.asarray(engine.query(findings)[variable.name])
    possible = np.flatnonzero(chances)
    posteriors = [engine.query({**findings, variable.name: variable.states[s]}) for s in possible]
    nats = {}
    for name in names:
        given = np.array([posterior[name] for posterior in posteriors])
        joint = chances[possible, None] * given
        # Divided by the target's chance, so that no product of two small numbers underflows.
        divergence = rel_entr(np.where(joint > 0, given, 0.0), joint.sum(axis=0)).sum(axis=1)
        nats[name] = max(float(chances[possible] @ divergence), 0.0)
    ranked = dict(sorted(nats.items(), key=lambda item: -item[1]))
    return Information(variable.name, float(entr(chances).sum()), ranked)
