"""GeNIe's XDSL, with table, deterministic, noisy-MAX, decision and utility nodes."""

import math
import re
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import Any

import numpy as np

from pgm.arrays import FloatArray
from pgm.families.noisy_max import NoisyMax
from pgm.formats.networks import names
from pgm.formats.networks.builder import NetworkBuilder
from pgm.formats.networks.layout import positions
from pgm.formats.networks.nodes import Node, spelled_nodes
from pgm.formats.networks.tables import first_parent_fastest
from pgm.formats.networks.xml.tree import HEADER, Element, escaped, holds, parse_xml
from pgm.formats.networks.xml.xdsl_nodes import definitions
from pgm.formats.source import NUMBER, Source, excerpt
from pgm.graph.decisions import with_a_child
from pgm.graph.factors import MAX_DERIVED_TABLE
from pgm.graph.model import Model

_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_STATE = re.compile(rf"{_IDENTIFIER.pattern}|[0-9]+")
_SPELLING = names.Spelling("XDSL", _IDENTIFIER.fullmatch, _STATE.fullmatch, ignore_case=True)
_RECTANGLE = re.compile(r"\s+".join([f"({NUMBER})"] * 4))
_APP = "pgm"
_TAGS = {"nodes", "cpt", "deterministic", "noisymax", "state", "parents", "property"}
_TAGS |= {"probabilities", "resultingstates", "parameters", "strengths", "intervals", "pointvalues"}
_TAGS |= {"decision", "utility", "utilities", "mau", "weights"}
_TAGS |= {"extensions", "genie", "node", "name", "position"}
#: The last version of aGrUM that is known to write its tables with the first parent fastest.
_LAST_REVERSING_AGRUM = [3, 3, 1]


def parse(source: Source) -> Model:
    root = parse_xml(source, "smile")
    for dynamic in root.all("dynamic"):
        raise source.error(
            dynamic.at, "This is a dynamic network. Unroll it in GeNIe, and save the result."
        )
    nodes = root.one("nodes", source, "The file").children
    genies = [genie for extensions in root.all("extensions") for genie in extensions.all("genie")]
    genie = genies[0] if genies else Element("genie", {}, 0)
    drawn = {_id(node): node for node in _drawn_nodes(genie)}
    if genie.attributes.get("app") == _APP:
        # The nodes must be listed parents first, so the drawing keeps the model's own order.
        rank = {name: number for number, name in enumerate(drawn)}
        nodes.sort(key=lambda node: rank.get(_id(node), len(rank)))
    network = NetworkBuilder(source)
    network.name = genie.attributes.get("name") or _id(root)
    weights = _utility_weights(network, nodes)
    nodes = [node for node in nodes if node.tag != "mau"]
    for node in nodes:
        if node.tag == "noisyadder":
            raise source.error(
                node.at, f"{_id(node)!r} is a noisy-adder node. Make it a general one in GeNIe."
            )
        if node.tag not in (*_TABLES, "decision", "utility"):
            raise network.unknown_kind(_id(node), node.tag, node.at)
        network.declare(
            _id(node), _states(node), _notes(node, drawn.get(_id(node))), node.at, node.tag
        )
    for node in nodes:
        parents = _parents(node)
        for parent in weights.keys() & parents:
            raise source.error(node.at, with_a_child(parent, repr(_id(node))))
        if node.tag == "decision":
            network.add_decision(_id(node), parents, node.at)
            continue
        if node.tag == "utility":
            values = weights[_id(node)] * _numbers(network, node, "utilities")
            network.add_utility(_id(node), parents, values, node.at)
            continue
        network.shape([*parents, _id(node)], node.at)
        if node.tag == "cpt" and not "".join(node.texts("probabilities")):
            network.add_arcs(_id(node), parents, node.at)
            continue
        table = _TABLES[node.tag](network, node, parents)
        if isinstance(table, NoisyMax):
            network.add(_id(node), table, (), parents, node.at)
            continue
        if node.tag == "cpt" and len(parents) > 1 and _is_agrums(source, genie):
            scope = [*parents, _id(node)]
            table = first_parent_fastest(network.shaped(table, scope, _id(node), node.at))
        network.add_table(_id(node), parents, table, node.at, frozen=node.tag == "deterministic")
    network.unread += root.others(_TAGS)
    return network.model()


def _parents(node: Element) -> list[str]:
    return " ".join(node.texts("parents")).split()


def _utility_weights(network: NetworkBuilder, nodes: Sequence[Element]) -> dict[str, float]:
    """How much of each utility is in the total. A `mau` node is a weighted sum of others."""
    utilities = {_id(node): node for node in nodes if node.tag in ("utility", "mau")}
    sums = {name: node for name, node in utilities.items() if node.tag == "mau"}
    terms = {name: _parents(node) for name, node in sums.items()}
    weights = dict.fromkeys(utilities, 1.0) | {t: 0.0 for own in terms.values() for t in own}
    try:
        order = [name for name in TopologicalSorter(terms).static_order() if name in sums]
    except CycleError as cycle:
        path = " -> ".join(cycle.args[1])
        at = sums[cycle.args[1][0]].at
        raise network.source.error(at, f"The graph has a cycle: {path}. Remove an arc.") from None
    for name in reversed(order):
        node = sums[name]
        own = _numbers(network, node, "weights").tolist() if node.all("weights") else []
        if node.all("expressions") or len(own) != len(terms[name]) or {*terms[name]} - {*utilities}:
            raise network.source.error(
                node.at,
                f"{name!r} is not a weighted sum of utilities. Give it utilities alone as parents, "
                "one weight for each, and no expression.",
            )
        for term, weight in zip(terms[name], own, strict=True):
            weights[term] += weight * weights[name]
    return weights


def _is_agrums(source: Source, genie: Element) -> bool:
    app = genie.attributes.get("app", "")
    if not app.startswith("aGrUM"):
        return False
    if [int(part) for part in re.findall("[0-9]{1,9}", app)[:3]] > _LAST_REVERSING_AGRUM:
        raise source.error(
            genie.at,
            f"This file was written by {excerpt(app)}. Up to 3.3.1 aGrUM reverses the parents in "
            "its tables, and the order of later versions is not known here. Save it there as BIF.",
        )
    return True


def _states(node: Element) -> list[str]:
    """The states' ids, which a node with intervals or point values may leave out."""
    edges, points = (" ".join(node.texts(tag)).split() for tag in ("intervals", "pointvalues"))
    ids = [_id(state) for state in node.all("state")]
    return names.filled(ids, names.intervals(edges) or points) if edges or points else ids


def _id(element: Element) -> str:
    return element.attributes.get("id", "")


def _drawn_nodes(group: Element) -> Iterator[Element]:
    yield from group.all("node")
    for submodel in group.all("submodel"):
        yield from _drawn_nodes(submodel)


def _notes(node: Element, drawn: Element | None) -> dict[str, str]:
    notes = {_id(note): note.text for note in node.all("property")}
    if drawn:
        notes["label"] = "".join(drawn.texts("name"))
        if found := _RECTANGLE.fullmatch("".join(drawn.texts("position"))):
            left, top, right, bottom = map(float, found.groups())
            notes["position"] = f"({(left + right) / 2}, {(top + bottom) / 2})"
    return notes


def _numbers(network: NetworkBuilder, node: Element, tag: str) -> FloatArray:
    owner = f"The node {_id(node)!r}"
    return node.one(tag, network.source, owner).numbers(network.source, owner)


def _listed(network: NetworkBuilder, node: Element, parents: Sequence[str]) -> FloatArray:
    return _numbers(network, node, "probabilities")


def _deterministic(network: NetworkBuilder, node: Element, parents: Sequence[str]) -> FloatArray:
    child = _id(node)
    listing = node.one("resultingstates", network.source, f"The node {child!r}")
    states = list(network.states[child])
    # States that have no ids go by their numbers.
    unnamed = {} if any(map(_id, node.all("state"))) else {str(k): s for k, s in enumerate(states)}
    results = [
        network.state_number(child, unnamed.get(state, state), listing.at)
        for state in listing.text.split()
    ]
    *shape, size = network.shape([*parents, child], node.at)
    if len(results) != math.prod(shape):
        raise network.source.error(
            listing.at,
            f"{child!r} lists {len(results)} resulting states, but its parents have "
            f"{math.prod(shape)} combinations. List one for each.",
        )
    return np.equal.outer(results, np.arange(size)).astype(np.float64)


def _noisy_max(
    network: NetworkBuilder, node: Element, parents: Sequence[str]
) -> FloatArray | NoisyMax:
    """The child takes the strongest, that is the first, of the states that its causes draw.

    So the chance of a state or a weaker one is the product of those chances over the causes and
    the leak. Each parent's rows come in the order of its `strengths`. It becomes a table if some
    parent has no state that is off, or if the engine would not multiply it out.
    """
    child, source = _id(node), network.source
    *sizes, size = (len(network.states[name]) for name in [*parents, child])
    parameters = _numbers(network, node, "parameters")
    if len(parameters) != (sum(sizes) + 1) * size:
        raise source.error(
            node.at,
            f"{child!r} has {len(parameters)} parameters, but needs {(sum(sizes) + 1) * size}: a "
            "distribution for each state of each parent, and one for the leak. Correct them.",
        )
    rows = network.normalized(
        parameters.reshape(-1, size), lambda row: (node.at, f"{child!r} (number {row + 1})")
    )
    tails = np.cumsum(rows[:, ::-1], axis=1)[:, ::-1]
    strengths = np.array([state for states in sizes for state in range(states)], dtype=np.float64)
    if node.all("strengths"):
        strengths = _numbers(network, node, "strengths")
    table, tail, first = rows[-1], tails[-1], 0
    causes, on = [], []
    for parent, states in zip(parents, sizes, strict=True):
        order = strengths[first : first + states]
        if len(strengths) != sum(sizes) or sorted(order) != list(range(states)):
            raise source.error(
                node.at,
                f"The strengths of {child!r} must list each state of {parent!r} once, by its "
                "number from 0. Correct them.",
            )
        own = first + np.argsort(order)
        if rows[first + states - 1, -1] == 1:
            active = np.delete(np.arange(states), int(order[-1]))
            causes.append(rows[own[active]][_direction(network, parent)])
            on.append([_own_states(network, parent)[state] for state in active])
        weaker = np.pad(tails[own, 1:], ((0, 0), (0, 1)))
        # Sums of products, not differences of the tails, which would lose small probabilities.
        table = (tail[..., None, :] * rows[own] + table[..., None, :] * weaker).reshape(-1, size)
        tail = (tail[..., None, :] * tails[own]).reshape(-1, size)
        first += states
    if (
        len(causes) < len(parents)
        or min(sizes, default=0) < 2
        or not 1 < size <= table.size <= MAX_DERIVED_TABLE
    ):
        return np.asarray(table)
    on.append(_own_states(network, child)[:-1])
    grades = _direction(network, child)
    return NoisyMax(np.vstack(causes)[:, grades], rows[-1, grades], on=on)


def _direction(network: NetworkBuilder, name: str) -> slice:
    return slice(None, None, -1 if name in network.reversed else 1)


def _own_states(network: NetworkBuilder, name: str) -> list[str]:
    """The model's names for the states, in the file's order."""
    variable: Any = network.variables[name]
    return list(variable.states[_direction(network, name)])


_TABLES = {"cpt": _listed, "deterministic": _deterministic, "noisymax": _noisy_max}


def lines(model: Model) -> Iterator[str]:
    nodes = spelled_nodes(model, _SPELLING, diagrams=True)
    title = model.graph.name or "unknown"
    title = title if holds(title) else names.network_title(title, "XDSL")
    (identifier,) = names.stand_ins([title], _SPELLING.variable)
    yield f'{HEADER}\n<smile version="1.0" id="{identifier}" numsamples="10000">\n  <nodes>'
    for node, tag, body, is_reversed in definitions(model, nodes):
        yield f'    <{tag} id="{node.name}">'
        yield from (f'      <state id="{state}" />' for state in node.states)
        if node.parents:
            yield f"      <parents>{' '.join(nodes[p].name for p in node.parents)}</parents>"
        yield from (f"      <{key}>{text}</{key}>" for key, text in body.items())
        for key, text in node.remainders(_shown_label(node)).items():
            yield f'      <property id="{key}">{text}</property>'
        if is_reversed:
            yield f'      <property id="{names.REVERSED}">true</property>'
        yield f"    </{tag}>"
    if len(terms := [node.name for node in nodes if node.kind == "utility"]) > 1:
        taken = {node.name.lower() for node in nodes}
        total = next(name for k in count(1) if (name := f"total_{k}") not in taken)
        yield f'    <mau id="{total}">\n      <parents>{" ".join(terms)}</parents>'
        yield f"      <weights>{' '.join('1' * len(terms))}</weights>\n    </mau>"
    yield "  </nodes>\n  <extensions>"
    yield f'    <genie version="1.0" app="{_APP}" name="{escaped(title)}">'
    places = positions(nodes, model.graph.order.tolist())
    for node, variable, place in zip(nodes, model.variables, places, strict=True):
        own_name = variable.name if holds(variable.name) else ""
        shown = _shown_label(node) if node.label else own_name
        yield f'      <node id="{node.name}">\n        <name>{escaped(shown)}</name>'
        x, y = map(round, place)
        yield f"        <position>{x - 40} {y - 20} {x + 40} {y + 20}</position>"
        yield "      </node>"
    yield "    </genie>\n  </extensions>\n</smile>"


def _shown_label(node: Node) -> str:
    return node.label if holds(node.label) else names.plain_text(node.label)
