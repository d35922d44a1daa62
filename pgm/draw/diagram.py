"""Lays a sketch out as a diagram: nodes in their slices and plates, and the edges of a view."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any

from pgm.draw.dot import Dot, text
from pgm.draw.nodes import belief_node, plain_node
from pgm.draw.palette import GREY, INK, VERMILION
from pgm.draw.sketch import Node, Sketch, numbers_of
from pgm.graph.variables import Input, Plate, Variable

Pair = tuple[Node, Node]

#: Beyond this many arcs to or from a node, they fan out down the page instead of across it.
_MAX_FAN = 10
_ADDED = {"style": "dashed", "color": VERMILION, "penwidth": 1.8}


@dataclass(frozen=True)
class Marks:
    """What nodes show besides their names: shading, beliefs, and other names."""

    observed: Collection[str]
    beliefs: Mapping[str, Any] | None
    labels: Mapping[str, str]


class Diagram:
    """The nodes of a sketch, to which a view adds its edges."""

    def __init__(self, sketch: Sketch, marks: Marks, arrows: bool, step_boxes: bool) -> None:
        """Without `step_boxes`, an earlier value is told apart by its name, such as z[t-1]."""
        self.dot = Dot(directed=arrows)
        self._sketch, self._marks = sketch, marks
        self._drawn: set[frozenset[Node]] = set()
        self._step_boxes = step_boxes and any(node.lag for node in sketch.nodes)
        boxed = self._step_boxes or any(isinstance(v, Plate) for v in sketch.nodes.values())
        # Only the ranked layout draws boxes; a graph with no arrows has no ranks to show.
        self._ranked = boxed or any(tie.factor.directed for tie in sketch.ties)
        if not self._ranked:
            self.dot.set(
                layout="neato", start="self", overlap="scale", splines="true", normalize=0, sep="+8"
            )
        elif not self._step_boxes and self._widest_fan() > _MAX_FAN:
            self.dot.set(rankdir="LR", ranksep=1.2, nodesep=0.15)
        else:
            self.dot.set(newrank="true", ranksep=0.45, nodesep=0.45)
        self._place_nodes()
        if self._step_boxes:
            self._align_chains()

    def _widest_fan(self) -> int:
        ends = Counter(end for arc in self.arcs() for end in enumerate(arc))
        return max(ends.values(), default=0)

    def _place_nodes(self) -> None:
        by_step: dict[int | None, list[Node]] = defaultdict(list)
        for node in sorted(self._sketch.nodes, key=lambda node: -node.lag):
            timed = self._step_boxes and not self._variable(node).constant
            by_step[node.lag if timed else None].append(node)
        for lag, nodes in by_step.items():
            title = text(f"t \N{MINUS SIGN} {lag}" if lag else "t")
            look = {"labelloc": "t", "labeljust": "l", "style": "dotted", "color": GREY}
            with nullcontext() if lag is None else self.dot.group(True, label=title, **look):
                for node in nodes:
                    self._place(node)

    def _align_chains(self) -> None:
        """Give each variable that has a past a row of its own, so that time runs straight."""
        rows: dict[str, list[Node]] = {node.name: [] for node in self._sketch.nodes if node.lag}
        for node in sorted(self._sketch.nodes, key=lambda node: -node.lag):
            rows.get(node.name, []).append(node)
        in_order = sorted(rows.values(), key=lambda row: self._sketch.position(row[0].name))
        guides = list(pairwise(row[-1] for row in in_order))
        for row in in_order:
            guides += pairwise(row)
            with self.dot.group(False, rank="same"):
                for node in row:
                    self.dot.node(node)
        # A guide beside a visible edge would bend it.
        visible = {*self.arcs(), *self.fellows(directed=False)}
        for pair in guides:
            if pair not in visible:
                self.dot.edge(*pair, style="invis", weight=4)

    def _variable(self, node: Node) -> Variable:
        source = self._sketch.nodes[node]
        return source.prototype if isinstance(source, Plate) else source

    def _place(self, node: Node) -> None:
        source, marks = self._sketch.nodes[node], self._marks
        name = str(Node(marks.labels.get(node.name, node.name), node.lag * (not self._step_boxes)))
        observed, cut = node.name in marks.observed, node in self._sketch.cut
        if marks.beliefs is not None and not isinstance(source, Plate | Input):
            self.dot.node(node, **belief_node(name, marks.beliefs[node.name], observed, cut))
            return
        look = plain_node(name, self._variable(node), observed, cut)
        if (graph := self._sketch.graph).decisions or graph.utilities:
            number = numbers_of(graph, node.name)[0]
            if number in graph.decisions or number in graph.utilities:
                outline = "box" if number in graph.decisions else "diamond"
                look |= {"shape": outline, "style": "filled" + ",dashed" * cut, "penwidth": 1.6}
            else:
                look["shape"] = "ellipse"
        per: Any = self._variable(node).per
        shape = [*(["all rows"] if per == () else per or ()), *getattr(source, "shape", ())]
        if not shape:
            self.dot.node(node, **look)
            return
        count = text(" \N{MULTIPLICATION SIGN} ".join(map(str, shape)))
        with self.dot.group(True, label=count, labelloc="b", labeljust="r", style="", color=GREY):
            self.dot.node(node, **look)

    def join(
        self, pairs: Iterable[Pair], arrow: bool = False, added: bool = False, ranks: bool = True
    ) -> int:
        """Draw the edges that are not there yet, and count them.

        Edges that set no `ranks` leave each node where the directed view has it.
        """
        count = 0
        for tail, head in pairs:
            if frozenset((tail, head)) in self._drawn and not arrow:
                continue
            self._drawn.add(frozenset((tail, head)))
            style: dict[str, object] = dict(_ADDED) if added else {}
            crosses = self._step_boxes and tail.lag != head.lag and tail.name != head.name
            if crosses or not ranks:
                style |= {"constraint": "false"} if self._ranked else {"len": 2}
            self.dot.edge(tail, head, arrow, **style)
            count += 1
        return count

    def arcs(self) -> list[Pair]:
        """From each parent to its child."""
        pairs = [
            (parent, tie.nodes[-1])
            for tie in self._sketch.ties
            if tie.factor.directed and tie.nodes[-1]
            for parent in tie.nodes[:-1]
            if parent
        ]
        return list(dict.fromkeys(pairs))

    def fellows(self, directed: bool) -> list[Pair]:
        """The pairs that share a conditional, or the pairs that share a potential."""
        return [
            (first, second)
            for tie in self._sketch.ties
            if tie.factor.directed == directed
            for first, second in combinations(filter(None, tie.nodes), 2)
            if first != second or not directed
        ]

    def add_factors(self) -> None:
        """A square for each factor, with an arrow to the child of a conditional."""
        square = {"shape": "square", "style": "filled", "fillcolor": INK, "width": 0.12}
        for number, (factor, nodes) in enumerate(self._sketch.ties):
            if None in nodes:
                continue
            key = f"factor {number}"
            self.dot.node(key, label="", tooltip=factor.family.family_name(), **square)
            # Parents and earlier steps are ranked before the factor, and so is half of a pair.
            before = len(nodes) - len(factor.children) or int(len(nodes) > 1)
            for at, node in enumerate(nodes):
                if at < before or (node and node.lag):
                    self.dot.edge(node, key)
                else:
                    self.dot.edge(key, node, factor.directed)
