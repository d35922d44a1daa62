"""Grouped models as plain ones, with a variable for each group and row of a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pgm.data.encoded import Data
from pgm.data.encoding import encode
from pgm.errors import DataError, ModelError
from pgm.families.table import Table
from pgm.graph.factors import conditional
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Plate
from pgm.lower.plates import Plates


def on_table(a: Model, b: Model, table: Any, over: Sequence[Any] | None) -> tuple[Model, Model]:
    """Each variable becomes a plate of its name. A model with no groups repeats for each row."""
    if a.graph.is_slice or b.graph.is_slice or not (a.graph.views or b.graph.views):
        raise DataError("`table` is for models with `per`, and for no slice. Leave it out.")
    theirs = {variable.name: variable.per for variable in b.variables.prototypes}
    compared = theirs if over is None else [getattr(name, "name", name) for name in over]
    for variable in a.variables.prototypes:
        if variable.name in compared and theirs.get(variable.name, variable.per) != variable.per:
            raise ModelError(
                f"{variable.name!r} has another `per` in each model. Leave it out with over=[...]."
            )
    own = [encode(model.graph, table) if model.graph.views else None for model in (a, b)]
    first, second = (next(data for data in order if data is not None) for order in (own, own[::-1]))
    return _plain(a, first, ""), _plain(b, second, "'")


def _plain(model: Model, grouped: Data, mark: str) -> Model:
    """The switches that tell a plate's members apart are set, and `mark` keeps them unshared."""
    plates = Plates(model.graph, grouped)
    added = plates.graph.variables.groups[len(model.variables.groups) :]
    switches = [group for group in added if isinstance(group, Plate)]
    settings = [conditional(own, Table(np.eye(len(own)))) for own in switches]
    graph = Graph([model.on(plates.graph).to_graph(), *settings])
    return Model(graph.renamed({own.name: own.name + mark for own in switches}))
