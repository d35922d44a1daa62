"""Which formula, if any, gives P(outcome | do(treatment)) from the observed variables.

Tian and Pearl's algorithm, which is complete (Huang and Valtorta; Shpitser and Pearl; 2006). A
*district* is a set of observed variables that hidden common causes join, and Q[S] is the
distribution of S when all other observed variables are set.
"""

from collections.abc import Collection, Iterable

import networkx as nx

from pgm.errors import UnsupportedError
from pgm.queries.causes.formulas import Probability, Sum, Term, divided, summed
from pgm.queries.tables import Scope


class CausalGraph:
    """A graph whose nodes are numbered parents first, and have a `name`."""

    def __init__(self, dag: nx.DiGraph, observed: Collection[int]) -> None:
        self._dag, self._observed = dag, set(observed)
        # For each node, the observed nodes that it reaches through hidden ones alone.
        reach: dict[int, set[int]] = {}
        for node in sorted(dag, reverse=True):
            reach[node] = {v for c in dag[node] for v in ([c] if c in observed else reach[c])}
        self._arcs = nx.DiGraph({node: reach[node] for node in observed})
        self._confounded = {node: reach[node] for node in dag if node not in observed}

    def _ancestors(self, nodes: Iterable[int], within: Collection[int]) -> set[int]:
        found = set(waiting := list(nodes))
        while waiting:
            waiting += (
                new := [p for p in self._arcs.pred[waiting.pop()] if p in within and p not in found]
            )
            found.update(new)
        return found

    def _district(self, node: int, within: set[int]) -> set[int]:
        found, size = {node}, 0
        while size < (size := len(found)):
            found.update(*(own & within for own in self._confounded.values() if own & found))
        return found

    def _family(self, nodes: set[int]) -> set[int]:
        return nodes.union(*(self._arcs.pred[node] for node in nodes))

    def acting(self, treatment: Scope, outcome: Scope) -> Scope:
        """The treatments from which a path leads to an outcome without passing another."""
        reached = self._family(self._ancestors(outcome, self._observed - {*treatment}))
        return tuple(v for v in treatment if v in reached)

    def adjustment(self, treatment: Scope, outcome: Scope) -> Scope | None:
        """A minimal set of observed variables that blocks every back-door path, if there is one."""
        cut = nx.DiGraph(self._dag)
        cut.remove_edges_from(list(cut.out_edges(treatment)))
        allowed = self._observed.difference(treatment, outcome)
        allowed.difference_update(*(nx.descendants(self._dag, v) for v in treatment))
        found = nx.find_minimal_d_separator(cut, {*treatment}, {*outcome}, restricted=allowed)
        return None if found is None else tuple(sorted(found))

    def formula(self, treatment: Scope, outcome: Scope) -> Sum:
        """Raises `UnsupportedError` if models that agree on all data can differ on the effect."""
        relevant = self._ancestors(outcome, self._observed)
        causes = self._ancestors(outcome, relevant - {*treatment})
        terms, left = list[Term](), set(causes)
        while left:
            left -= (district := self._district(min(left), causes))
            whole = self._district(min(district), relevant)
            own = self._identified(
                district, whole, [self._conditional(v, relevant) for v in sorted(whole)]
            )
            # In theory it is constant in these, but each of their states gives its own estimate.
            idle = tuple(v for v in Sum((), (*own,)).free if v not in self._family(district))
            terms += [Sum(idle, (*own,), averages=True)] if idle else own
        return Sum((), (*summed(causes - {*outcome}, terms),))

    def _conditional(self, node: int, within: set[int]) -> Term:
        """Its probability given all earlier nodes, of which these few suffice."""
        district = self._district(node, {v for v in within if v <= node})
        return Probability((node,), tuple(sorted(self._family(district) - {node})))

    def _identified(self, wanted: set[int], whole: set[int], terms: list[Term]) -> list[Term]:
        """Q[wanted], from the factors of Q[whole]. Both sets are joined by hidden causes."""
        while (above := self._ancestors(wanted, whole)) != wanted:
            if above == whole:
                raise self._refusal(wanted, whole)
            terms, whole = summed(whole - above, terms), self._district(min(wanted), above)
            up_to = {v: summed({u for u in above if u > v}, terms) for v in above}
            before = dict(zip(sorted(above)[1:], map(up_to.get, sorted(above)), strict=False))
            terms = [t for v in sorted(whole) for t in divided(up_to[v], before.get(v) or [], v)]
        return summed(whole - wanted, terms)

    def _refusal(self, wanted: set[int], whole: set[int]) -> UnsupportedError:
        def named(nodes: Iterable[int]) -> str:
            return ", ".join(repr(self._dag.nodes[node]["name"]) for node in sorted(nodes))

        hidden = [node for node, own in self._confounded.items() if len(own & whole) > 1]
        return UnsupportedError(
            f"The effect cannot be identified from any amount of such data. "
            f"{named(whole - wanted)} can act on {named(wanted)}, and the hidden {named(hidden)} "
            "can confound them all, so they form a hedge. Measure a hidden cause, or a mediator "
            "that it does not affect, or run an experiment."
        )
