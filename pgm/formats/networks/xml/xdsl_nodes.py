"""Which kind of XDSL node each conditional is written as."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgm.families.noisy_max import NoisyMax
from pgm.families.noisy_or import NoisyOr
from pgm.families.table import Table
from pgm.formats.networks.nodes import Node, number_rows
from pgm.graph.graph import Instance
from pgm.graph.model import Model, one_set


class Definition(NamedTuple):
    """`body` has the elements that hold the node's numbers."""

    node: Node
    tag: str
    body: dict[str, str]
    is_reversed: bool


def definitions(model: Model, nodes: Sequence[Node]) -> Iterator[Definition]:
    """Each node, parents first.

    Only a table that is declared fixed becomes a deterministic node, since pyAgrum opens none. A
    noisy node must list its off state last, which may reverse its states.
    """
    conditionals, turned = defaultdict(list), set()
    for instance in model.graph.instances():
        conditionals[instance.variables[-1]].append(instance)
    for number in model.graph.order.tolist():
        node, (instance, *branches) = nodes[number], conditionals[number]
        factor, is_whole = model.graph.factors[instance.factor], node.parents and not branches
        axes = [at for at, parent in enumerate(node.parents) if parent in turned]
        node = replace(node, table=np.flip(node.table, tuple(axes)))
        if node.kind:
            tag = node.kind
            body = {"utilities": " ".join(node.rows())} if tag == "utility" else {}
        elif is_whole and type(factor.family) is Table and _is_function(model, instance, node):
            results = np.array(node.states)[node.table.argmax(axis=-1).ravel()]
            tag, body = "deterministic", {"resultingstates": " ".join(results)}
        elif is_whole and type(factor.family) in (NoisyOr, NoisyMax) and not factor.switches:
            tag, body = "noisymax", _noisy(model, instance, axes)
            if not factor.off_states[-1]:
                name, *states = node.originals.split(":")
                originals = ":".join([name, *reversed(states)])
                node = replace(node, states=node.states[::-1], originals=originals)
                turned.add(number)
        else:
            tag, body = "cpt", {"probabilities": " ".join(node.rows())}
        yield Definition(node, tag, body, number in turned)


def _is_function(model: Model, instance: Instance, node: Node) -> bool:
    frozen = model.graph.blocks[model.graph.bindings[instance.factor]["probabilities"].key].frozen
    return frozen is not None and bool(frozen.all() and np.isin(node.table, (0, 1)).all())


def _noisy(model: Model, instance: Instance, turned: list[int]) -> dict[str, str]:
    """GeNIe lists the highest grade first, and each parent's off state last."""
    factor = model.graph.factors[instance.factor]
    blocks = one_set(model.sets(instance.factor), instance.copy % factor.parameter_copies)
    *offs, own_off = factor.off_states
    if isinstance(factor.family, NoisyOr):
        chances = np.concatenate([blocks["strengths"], blocks["leak"]])
        rows = np.column_stack([chances, 1 - chances])
    else:
        rows = np.vstack([blocks["strengths"], blocks["leak"]])[:, :: 1 if own_off else -1]
    ends = np.cumsum([size - 1 for size in factor.sizes[:-1]])
    rows = np.insert(rows, ends, np.eye(factor.sizes[-1])[-1], axis=0)
    order = [
        size - 1 - state if at in turned else state
        for at, (size, off) in enumerate(zip(factor.sizes, offs, strict=False))
        for state in [*range(off), *range(off + 1, size), off]
    ]
    return {"strengths": " ".join(map(str, order)), "parameters": " ".join(number_rows(rows))}
