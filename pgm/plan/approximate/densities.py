"""A model's numbers for instances: the coefficients of units, and the densities of listed rows."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.errors import UnsupportedError
from pgm.graph.factors import Factor
from pgm.graph.model import Model, one_set
from pgm.kernels import sites as flat
from pgm.plan.approximate.instances import Instances, Listing
from pgm.scopes import bounds

#: Noisy-OR hazards are multiples of this, so that running sums of them return to exactly zero.
_HAZARD_GRID = 2.0**-32
#: With more parameter sets than this, rows are not evaluated set by set. Nor are Gaussian rows, if
#: a copy of its set for each comes to so few entries.
_FEW_SETS, _FEW_ENTRIES = 16, 1 << 16


def unit_layout(factor: Factor) -> tuple[IntArray, IntArray, int]:
    """The role and stride of each site of a unit, and the size of one set of coefficients."""
    dim, switches = factor.scope[-1].width, len(factor.switches)
    roles: list[int] = []
    strides: list[int] = []
    end = flat.BIAS + dim
    for variable, size in zip(factor.scope[switches:-1], factor.sizes[switches:], strict=False):
        roles += [flat.STATE_INPUT] if size else [flat.REAL_INPUT] * variable.width
        strides += [end] if size else range(end, end + variable.width * dim, dim)
        end += (size or variable.width) * dim
    if factor.sizes[-1]:
        roles, strides = [*roles, flat.STATE_CHILD], [*strides, factor.off_states[-1]]
    else:
        roles, strides = roles + [flat.REAL_CHILD] * dim, [*strides, *range(end, end + dim**2, dim)]
        end += dim**2
    steps = [end * math.prod(factor.switch_shape[axis + 1 :]) for axis in range(switches)]
    return np.array([flat.SWITCH] * switches + roles), np.array(steps + strides), end


def coefficients(model: Model, group: Instances) -> tuple[int, FloatArray]:
    """A unit's link, and its (sets, coefficients). A discrete input's off state gets zeros."""
    factor, sets = group.factor, group.source.sets(model)
    applies, constant = group.applies, np.zeros(group.set_count)
    if factor.sizes[-1]:
        family = factor.family
        kind = flat.NOISY_OR if family.has("hazard") else flat.LOGIT
        bias, weights = family.hazard(sets) if kind == flat.NOISY_OR else family.log_odds(sets)
        matrix = np.concatenate([bias[..., None], weights], axis=2)
        if kind == flat.NOISY_OR:
            matrix = np.ceil(matrix.clip(max=-flat.FORBIDDEN) / _HAZARD_GRID) * _HAZARD_GRID
    else:
        kind, (mean, weights, whitener, constant) = flat.GAUSSIAN, _gaussians(model, group)
        parts = -whitener @ mean[..., None], -whitener @ weights, whitener
        matrix = np.concatenate(parts, axis=2)
    inputs = factor.signature.inputs
    starts = 1 + bounds(np.array([variable.width for variable in inputs]))[:-1]
    discrete = np.array(factor.sizes[len(factor.switches) : -1], dtype=np.int64) > 0
    gaps = starts + np.array(factor.off_states[:-1], dtype=np.int64)
    columns = np.insert(matrix, gaps[discrete], 0.0, axis=2).transpose(0, 2, 1)
    table = np.column_stack([applies, constant, columns.reshape(group.set_count, -1)])
    return kind, table * applies[:, None]


def log_densities(model: Model, group: Instances, listing: Listing) -> FloatArray:
    """Each row's, under its parameter set."""
    family, (numbers, y, x) = group.factor.family, group.rows(listing)
    gathered = max(_FEW_SETS * group.set_count, _FEW_ENTRIES // (x.shape[1] + y[:1].size + 1) ** 2)
    if family.has("linear_gaussian") and len(numbers) <= gathered:
        # A singular set is no fault unless a row uses it.
        with contextlib.suppress(UnsupportedError):
            own = (part.take(numbers, axis=0) for part in _kept(_gaussians, model, group))
            mean, weights, whitener, constant = own
            gaps = y - mean - np.einsum("rij,rj->ri", weights, x) if x.size else y - mean
            white = np.einsum("rij,rj->ri", whitener, gaps)
            squares = np.einsum("ri,ri->r", white, white)
            return np.where(group.applies[numbers], constant - squares / 2, 0.0)
    if group.set_count > _FEW_SETS:
        numbers = _kept(_first_equal_sets, model, group)[numbers]
    sets, values = group.source.sets(model), np.zeros(len(numbers))
    try:
        for number, at, own_y, own_x in group.by_set(numbers, y, x):
            values[at] = family.log_prob(one_set(sets, number), own_y, own_x)
    except np.linalg.LinAlgError:
        raise _singular(group.factor) from None
    return values


def _kept(make: Callable[[Model, Instances], Any], model: Model, group: Instances) -> Any:
    known, key = model.kept.get(Instances, dict), (make, group.source)
    if key not in known:
        known[key] = make(model, group)
    return known[key]


def _first_equal_sets(model: Model, group: Instances) -> IntArray:
    parts = [value.reshape(group.set_count, -1) for value in group.source.sets(model).values()]
    table = np.column_stack([group.applies, *parts])
    _, first, numbers = np.unique(table, axis=0, return_index=True, return_inverse=True)
    return first[numbers.ravel()]


def _gaussians(model: Model, group: Instances) -> tuple[Array, ...]:
    """By set: the mean, the weights, the map that whitens a residual, and the log constant."""
    mean, weights, covariance = group.factor.family.linear_gaussian(group.source.sets(model))
    applies, identity = group.applies, np.eye(mean.shape[1])
    try:
        root = np.linalg.cholesky(np.where(applies[:, None, None], covariance, identity))
    except np.linalg.LinAlgError:
        raise _singular(group.factor) from None
    constant = -np.log(np.sqrt(2 * np.pi) * np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
    return mean, weights, np.linalg.inv(root), constant


def _singular(factor: Factor) -> UnsupportedError:
    return UnsupportedError(
        f"{factor.name} has a singular covariance, so it has no density for an approximate engine "
        "to follow. Use pgm.JunctionTree, or give it a little noise."
    )
