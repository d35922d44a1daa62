"""XMLBIF. Version 0.3 is read and written, and version 0.2 is read."""

from collections.abc import Iterator

import numpy as np

from pgm.arrays import FloatArray
from pgm.formats.networks import names
from pgm.formats.networks.builder import NetworkBuilder
from pgm.formats.networks.nodes import spelled_nodes
from pgm.formats.networks.xml.tree import HEADER, Element, escaped, holds, parse_xml
from pgm.formats.source import Source
from pgm.graph.model import Model

_SPELLING = names.Spelling("XMLBIF", holds, holds)
_TAGS = {"network", "name", "variable", "type", "outcome", "value", "property"}
_TAGS |= {"definition", "probability", "for", "given", "table", "default", "entry"}


def parse(source: Source) -> Model:
    root = parse_xml(source, "bif")
    body = root.one("network", source, "The file")
    network = NetworkBuilder(source)
    network.name = "".join(body.texts("name"))
    network.unread += root.others(_TAGS)
    for holder in (body, *body.all("definition", "probability")):
        for text in holder.texts("property"):
            network.skip(names.parse_property(text))
    for variable in body.all("variable"):
        _declare(network, variable)
    for definition in body.all("definition", "probability"):
        child = definition.one("for", source, "A definition").text
        parents = definition.texts("given")
        if network.kinds.get(child) == "decision":
            network.unread += ["decisions' tables"] * any(definition.texts("table"))
            network.add_decision(child, parents, definition.at)
            continue
        if child in network.kinds:
            owner = f"The definition of {child!r}"
            values = definition.one("table", source, owner).numbers(source, owner)
            network.add_utility(child, parents, values, definition.at)
            continue
        if not definition.all("entry", "default") and not "".join(definition.texts("table")):
            network.add_arcs(child, parents, definition.at)
            continue
        child_first = definition.tag == "probability" and root.attributes.get("version") != "0.3"
        table = _table(network, definition, child, parents, child_first)
        network.add_table(child, parents, table, definition.at)
    return network.model()


def _declare(network: NetworkBuilder, variable: Element) -> None:
    name = variable.one("name", network.source, "A variable").text
    role = ""
    for kind in [variable.attributes.get("type", "nature"), *variable.texts("type")]:
        if kind.lower() in ("decision", "utility"):
            role = kind.lower()
        elif kind.lower() not in ("nature", "chance", "discrete"):
            raise network.unknown_kind(name, kind, variable.at)
    notes: dict[str, str] = {}
    for text in variable.texts("property"):
        notes |= names.parse_property(text)
    network.declare(name, variable.texts("outcome", "value"), notes, variable.at, role)


def _table(
    network: NetworkBuilder, definition: Element, child: str, parents: list[str], child_first: bool
) -> FloatArray:
    """The table, child last. In version 0.2 an ENTRY overrides the TABLE, and that the DEFAULT."""
    source, owner = network.source, f"The definition of {child!r}"
    shape = network.shape([*parents, child], definition.at)

    def values(holder: Element, scope: list[str]) -> FloatArray:
        element = holder.one("table", source, owner)
        return network.shaped(element.numbers(source, owner), scope, child, element.at)

    table, given = np.empty(shape), np.zeros(shape[:-1], dtype=bool)
    for default in definition.all("default")[-1:]:
        table[...], given[...] = values(default, [child]), True
    if definition.all("table") or not definition.all("default", "entry"):
        whole = values(definition, [child, *parents] if child_first else [*parents, child])
        table[...], given[...] = np.moveaxis(whole, 0, -1) if child_first else whole, True
    for entry in definition.all("entry"):
        index = network.row_index(child, parents, entry.texts("value"), entry.at)
        table[index], given[index] = values(entry, [child]), True
    network.require_rows(child, parents, given, definition.at)
    return table


def lines(model: Model) -> Iterator[str]:
    nodes = spelled_nodes(model, _SPELLING, diagrams=True)
    title = model.graph.name or "unknown"
    yield f'{HEADER}\n<BIF VERSION="0.3">\n<NETWORK>'
    yield f"<NAME>{escaped(title if holds(title) else names.network_title(title, 'XMLBIF'))}</NAME>"
    for node in nodes:
        yield f'<VARIABLE TYPE="{node.kind or "nature"}">\n  <NAME>{escaped(node.name)}</NAME>'
        yield from (f"  <OUTCOME>{escaped(state)}</OUTCOME>" for state in node.states or "0")
        for key, text in node.properties().items():
            yield f"  <PROPERTY>{key} = {text}</PROPERTY>"
        yield "</VARIABLE>"
    for node in nodes:
        yield f"<DEFINITION>\n  <FOR>{escaped(node.name)}</FOR>"
        yield from (f"  <GIVEN>{escaped(nodes[parent].name)}</GIVEN>" for parent in node.parents)
        if node.kind != "decision":
            yield "  <TABLE>"
            yield from (f"    {row}" for row in node.rows())
            yield "  </TABLE>"
        yield "</DEFINITION>"
    yield "</NETWORK>\n</BIF>"
