"""A mixed model's rows in the coordinates, and in the number, that are best to fit."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

import pgm
from pgm_models.common.estimator import Floats

#: A column is redundant if the earlier ones leave less than this share of it.
_REDUNDANT = 1e-11
#: Rows are condensed only if that saves this many.
_LEAST_SAVING = 8
EXACT_FIT = (
    "The regressors and groups fit `y` exactly, so the likelihood has no maximum. Check that `y` "
    "varies within the groups, and is not among the regressors."
)


def _upper(matrices: Floats) -> Floats:
    return np.asarray(np.linalg.qr(matrices, mode="r"))


def whitening(columns: Floats) -> Floats:
    """(columns, rank) T, where `columns @ T` are orthogonal, with mean squares of one.

    A column that the earlier ones determine has a row of zeros.
    """
    sizes = np.abs(columns).max(axis=0)
    kept = np.flatnonzero(sizes)
    upper = _upper(columns[:, kept] / sizes[kept])
    while len(kept):
        own = _upper(upper)
        weak = np.abs(np.diag(own)) <= _REDUNDANT * np.linalg.norm(own, axis=0)[: len(own)]
        if (first := int(np.append(weak, True).argmax())) == len(kept):
            break
        kept, upper = np.delete(kept, first), np.delete(upper, first, axis=1)
    found = np.zeros((len(sizes), len(kept)))
    if len(kept):
        found[kept] = np.linalg.inv(own) * np.sqrt(len(columns)) / sizes[kept, None]
    return found


class Table(NamedTuple):
    """Fixed regressors, targets, and by grouping the group numbers and the random regressors."""

    x: Floats
    y: Floats
    groups: Mapping[str, Any]
    z: Mapping[str, Floats]

    @property
    def frame(self) -> dict[str, Any]:
        x = {"x": self.x} if self.x.shape[1] else {}
        return {**x, "y": self.y, **self.groups, **{f"z_{g}": z for g, z in self.z.items()}}

    def answered(self) -> tuple["Table", dict[str, list[int]]]:
        """The rows that have a target, and by grouping the former numbers of their groups."""
        if not (kept := ~np.isnan(self.y)).any():
            raise pgm.DataError("Every `y` is empty. Give some rows a value.")
        groups, former = {}, {}
        for name, own in self.groups.items():
            groups[name], former[name] = pgm.data.group_numbers({name: own[kept]}, [name])
        z = {name: own[kept] for name, own in self.z.items()}
        return Table(self.x[kept], self.y[kept], groups, z), former


def condensed(table: Table) -> tuple[Table, pgm.Parameter | None]:
    """Fewer rows, and a prior on the noise that makes up their likelihood to a constant.

    The noise is the same after any rotation of rows that share all their groups. One leaves them
    as many rows as they have random regressors. The rest are a plain regression, which a second
    rotation takes down to a row for each fixed regressor, and a sum of squares.
    """
    widths = np.cumsum([z.shape[1] for z in table.z.values()])
    rows, width = np.column_stack([*table.z.values(), table.x, table.y]), widths[-1]
    labels = np.stack(list(table.groups.values()))
    order = np.lexsort(labels)
    firsts = np.flatnonzero(np.diff(labels[:, order], prepend=-1).any(axis=0))
    sizes, fixed = np.diff(firsts, append=len(rows)), table.x.shape[1]
    saved = len(rows) - np.minimum(sizes, width).sum() - fixed
    if saved < _LEAST_SAVING:
        return table, None
    kept, owners, rest = [], [], [np.zeros((fixed + 1, fixed + 1))]
    for size in np.unique(sizes).tolist():
        cells = order[firsts[sizes == size, None] + np.arange(size)]
        upper = _upper(rows[cells])
        kept.append(upper[:, :width].reshape(-1, rows.shape[1]))
        owners.append(cells[:, :width].ravel())
        rest.append(upper[:, width:, width:].reshape(-1, fixed + 1))
    pooled = _upper(np.concatenate(rest))
    if (squares := pooled[-1, -1] ** 2) < 1e-26 * len(rows):
        raise pgm.DataError(EXACT_FIT)
    rows = np.concatenate([*kept, np.pad(pooled[:-1], ((0, 0), (width, 0)))])
    owner = np.concatenate([*owners, np.zeros(fixed, np.int64)])
    *z, x = np.split(rows[:, :-1], widths, axis=1)
    groups = {name: own[owner] for name, own in table.groups.items()}
    noise = pgm.Parameter(squares / saved, prior=pgm.InverseGamma(saved / 2 - 1, squares / 2))
    return Table(x, rows[:, -1], groups, dict(zip(table.z, z, strict=True))), noise
