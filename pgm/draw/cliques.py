"""The picture of a clique tree."""

from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Any

import networkx as nx

from pgm.draw.dot import Dot, Markup, lines, small, wrapped
from pgm.draw.palette import GREY, TRACK

_LINE_LENGTH = 26


def clique_diagram(
    tree: Any, names: Mapping[str, str], around: Collection[str], radius: int | None, limit: int
) -> str:
    """DOT for the cliques that hold any of `around` and their neighbours, up to `limit`.

    `names` maps each variable to the text drawn for it, in the order to list them.
    """
    position = {name: at for at, name in enumerate(names)}

    def members(clique: Collection[str]) -> list[str]:
        return [names[name] for name in sorted(clique, key=position.__getitem__)]

    cliques = sorted(tree, key=lambda c: (-tree.nodes[c]["entries"], members(c)))
    shown = cliques
    if around or len(cliques) > limit:
        centres = [clique for clique in cliques if not clique.isdisjoint(around)] or cliques[:1]
        layers = islice(nx.bfs_layers(tree, centres), None if radius is None else radius + 1)
        shown = [clique for layer in layers for clique in layer][:limit]
    part = tree.subgraph(shown)
    keys = {clique: f"clique {at}" for at, clique in enumerate(shown)}
    dot = Dot(directed=False)
    dot.set(ranksep=0.25, nodesep=0.3)
    for clique, key in keys.items():
        label = _label(members(clique), tree.nodes[clique]["entries"])
        cut = part.degree[clique] < tree.degree[clique]
        dot.node(key, label=label, shape="box", margin=0.05, style="rounded" + ",dashed" * cut)
    for number, (upper, lower) in enumerate(_downwards(part, shown)):
        edge, key = tree.edges[upper, lower], f"separator {number}"
        if not edge["separator"]:
            dot.edge(keys[upper], keys[lower], style="dotted", color=GREY, minlen=2)
            continue
        label = _label(members(edge["separator"]), edge["entries"])
        look = {"style": "filled", "fillcolor": TRACK, "color": GREY, "fontsize": 10}
        dot.node(key, label=label, shape="box", height=0.3, margin=0.05, **look)
        dot.edge(keys[upper], key)
        dot.edge(key, keys[lower])
    entries = sum(tree.nodes[clique]["entries"] for clique in cliques)
    caption = [f"{len(cliques):,} cliques, {_entries(entries)}; grey boxes are separators"]
    if len(shown) < len(cliques):
        caption.append(f"{len(shown)} are shown; a dashed one has more neighbours")
    return dot.source(caption)


def _downwards(forest: Any, order: Sequence[Any]) -> list[tuple[Any, Any]]:
    """The edges, away from the middle of each tree, which keeps the picture short."""
    edges, seen = [], set()
    for clique in order:
        if clique not in seen:
            part = forest.subgraph(nx.node_connected_component(forest, clique))
            seen |= set(part)
            root = min(nx.center(part), key=order.index)
            edges += nx.bfs_edges(part, root, sort_neighbors=lambda n: sorted(n, key=order.index))
    return edges


def _label(names: list[str], entries: int) -> Markup:
    rows = [names[0]]
    for name in names[1:]:
        if len(rows[-1]) + len(name) > _LINE_LENGTH:
            rows[-1:] = [f"{rows[-1]},", name]
        else:
            rows[-1] += f", {name}"
    cells = (lines(map(wrapped, rows)), small(_entries(entries)))
    body = "".join(f"<tr><td>{cell}</td></tr>" for cell in cells)
    return Markup(f'<table border="0" cellspacing="0" cellpadding="2">{body}</table>')


def _entries(count: int) -> str:
    if count >= 10**12:
        return f"over 10^{len(str(count)) - 1} entries"
    return f"{count:,} {'entry' if count == 1 else 'entries'}"
