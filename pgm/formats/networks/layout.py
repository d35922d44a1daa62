"""Positions for nodes that have none, since GeNIe would pile them on one spot."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from pgm.formats.networks.nodes import Node

_ACROSS, _DOWN, _MARGIN, _ROW = 120, 100, 60, 16


def positions(nodes: Sequence[Node], order: Iterable[int]) -> list[tuple[float, float]]:
    """Each node's own, or else a place in a row below its parents. `order` has parents first."""
    found = {at: node.position for at, node in enumerate(nodes) if node.position}
    depths, layers = dict[int, int](), defaultdict(list)
    for at in order:
        depths[at] = 1 + max((depths[parent] for parent in nodes[at].parents), default=0)
        if at not in found:
            layers[depths[at]].append(at)
    top = max((y + _DOWN for _, y in found.values()), default=_MARGIN)
    widest = min(max(map(len, layers.values()), default=0), _ROW)
    for _, layer in sorted(layers.items()):
        layer.sort(key=lambda at: fmean([found[p][0] for p in nodes[at].parents] or [0]))
        for first in range(0, len(layer), _ROW):
            row = layer[first : first + _ROW]
            left = _MARGIN + (widest - len(row)) * _ACROSS // 2
            found |= {at: (left + place * _ACROSS, top) for place, at in enumerate(row)}
            top += _DOWN
    return [found[at] for at in range(len(nodes))]
