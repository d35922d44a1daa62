"""Weight decay by group: a zero-mean Gaussian prior on coordinates of the packed vector."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import FloatArray
from pgm.errors import DataError, UnknownNameError, nearest_names
from pgm.learn.gradient.packing import Packing

#: A key, a pattern such as "*.weights*", or several of them.
Group: TypeAlias = str | tuple[str, ...]
#: A precision for each group, or one for every block of real numbers.
Decay: TypeAlias = float | Mapping[Group, ArrayLike] | None


def groups_of(packing: Packing, decay: Decay) -> dict[Group, ArrayLike]:
    if decay is None or isinstance(decay, Mapping):
        return dict(decay or {})
    blocks = packing.model.graph.blocks
    return {tuple(key for key in blocks if blocks[key].constraint in ("real", "log")): decay}


def matching_keys(packing: Packing, group: Group) -> list[str]:
    """The keys that a group names and that have coordinates."""
    blocks, keys = packing.model.graph.blocks, []
    for pattern in [group] if isinstance(group, str) else group:
        found = [pattern] if pattern in blocks else [k for k in blocks if fnmatchcase(k, pattern)]
        if not found:
            raise UnknownNameError(f"No key matches {pattern!r}. {nearest_names(pattern, blocks)}")
        keys += found
    return [key for key in dict.fromkeys(keys) if key in packing.slices]


def precisions(packing: Packing, groups: Mapping[Group, ArrayLike]) -> FloatArray:
    """The (size,) precision of each coordinate. Tied entries are one weight, and decay once."""
    total, owners = np.zeros(packing.size), dict[str, Group]()
    for group, strength in groups.items():
        for key in matching_keys(packing, group):
            if owners.setdefault(key, group) != group:
                raise DataError(
                    f"{key!r} is in two groups of `decay`: {owners[key]!r} and {group!r}. "
                    "Leave it in one."
                )
            transform = packing.transforms[key]
            try:
                by_entry = np.broadcast_to(np.asarray(strength, np.float64), transform.start.shape)
            except (TypeError, ValueError):
                by_entry = np.array(np.nan)
            if not (np.isfinite(by_entry) & (by_entry >= 0)).all():
                raise DataError(
                    f"The decay of {key!r} is {strength!r}. Give a finite number from 0 up, or an "
                    f"array of them with shape {transform.start.shape}."
                )
            total[packing.slices[key]] = by_entry.ravel()[transform.entries]
    return total
