"""The normal-inverse-Wishart posterior of coefficients and covariances together."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import stdtrit

from pgm.arrays import FloatArray
from pgm.errors import ModelError
from pgm.families.conjugate.coefficients import NormalCoefficients
from pgm.families.conjugate.covariances import WishartCovariances, diagonal
from pgm.families.conjugate.entries import pooled, ratio
from pgm.families.priors import InverseGamma, InverseWishart, Normal, NormalInverseWishart
from pgm.graph.closed_form import Group, by_row, row_count
from pgm.graph.conjugate import Conjugate, Expected, Found, State, setting_key
from pgm.graph.statistics import Moments, as_moments


def gaussian_conjugates(group: Group) -> list[Conjugate]:
    """Coefficients come first, since covariances allow for their uncertainty."""
    blocks = list(group.blocks())
    for block in blocks:
        if isinstance(block.prior, NormalInverseWishart):
            return [NormalWishart(group, block.key)]
    normal = [b.key for b in blocks if isinstance(b.prior, Normal)]
    noises = [
        WishartCovariances(group, b.key)
        for b in blocks
        if isinstance(b.prior, InverseGamma)
        or (isinstance(b.prior, InverseWishart) and b.frozen is None and b.index is None)
    ]
    return [NormalCoefficients(group, normal), *noises] if normal else [*noises]


class NormalWishart(WishartCovariances):
    """Given its covariance, a set's [mean, weights] is matrix normal.

    The state holds their means, and for each set a root U of the columns' covariance U.T @ U.
    """

    def __init__(self, group: Group, owner: str) -> None:
        blocks, first = group.graph.blocks, group.factors[0]
        self._mean, self._weights = group.key(first, "mean"), group.key(first, "weights")
        self._size, self._width = blocks[self._weights].set_shape
        coefficients = [self._mean, self._weights][: 1 + bool(self._width)]
        super().__init__(group, group.key(first, "covariance"), *coefficients)
        self.owner, self._count = owner, row_count(blocks[self._mean])
        self._find_units()
        self._check_prior()
        if not self.is_matrix:
            self.multiple = self._size / self.shape[-1]
        self._root = self.declare("root", (self._count, *[1 + self._width] * 2), "real")

    def _refusal(self, need: str) -> ModelError:
        owner = self.group.graph.blocks[self.owner].owner
        return ModelError(f"{owner} has a NormalInverseWishart prior, which needs {need}.")

    def _find_units(self) -> None:
        """Give each set of coefficients its row of the covariance."""
        group, self._rows = self.group, np.zeros(self._count, dtype=np.int64)
        joint = repr(group.graph.blocks[self.owner].prior)
        is_sound = set(group.keys) == set(self.keys) and all(
            b.frozen is None and b.index is None and repr(b.prior) in ("None", joint)
            for b in group.blocks()
        )
        for number in group.factors if is_sound else ():
            self._rows[group.rows(number, "mean")] = group.rows(number, "covariance")
        for number in group.factors if is_sound else ():
            rows = group.rows(number, "mean")
            is_sound &= np.array_equal(self._rows[rows], group.rows(number, "covariance"))
            is_sound &= not self._width or np.array_equal(rows, group.rows(number, "weights"))
        if not is_sound:
            raise self._refusal(
                "the factor's mean, weights and covariance to be wholly free, with no other prior, "
                "and each mean to go with one covariance. Use Normal and InverseWishart apart"
            )

    def _check_prior(self) -> None:
        prior: Any = self.group.graph.blocks[self.owner].prior
        if self.is_matrix:
            InverseWishart(prior.dof, prior.scale).check_form(self.block)
        elif not (prior.scale > 0).all():
            raise self._refusal("a positive `scale`: one number, or one for each variance")
        shapes = {
            "mean": self.group.graph.blocks[self._mean].shape,
            "strength": (1 + self._width,),
            "dof": self.shape,
            "scale": self.block.shape,
        }
        for name, shape in shapes.items():
            try:
                np.broadcast_to(getattr(prior, name), shape)
            except ValueError:
                raise self._refusal(f"`{name}` to be one number, or of shape {shape}") from None

    def _centre(self, state: State) -> FloatArray:
        return by_row(self.blocks[self._mean], self.setting(state, "mean", self.owner))

    def _strength(self, state: State) -> FloatArray:
        return self.setting(state, "strength", self.owner) + np.zeros(1 + self._width)

    def _gaps(self, state: State) -> FloatArray:
        """(sets, size, 1 + width) from the prior's mean to the posterior's."""
        gaps = (state[self._mean].reshape(self._count, -1) - self._centre(state))[..., None]
        return np.dstack([gaps, state[self._weights].reshape(self._count, self._size, self._width)])

    def _pulls(self, state: State, gaps: FloatArray) -> FloatArray:
        """Each set's expected precision times its gaps."""
        own = by_row(self.block, state[self.key])[self._rows]
        return np.asarray(np.linalg.solve(own, gaps) if self.is_matrix else gaps / own[..., None])

    def sharp(self, values: State) -> State:
        return {**super().sharp(values), self._root: np.zeros(self.blocks[self._root].shape)}

    def _pooled(self, state: State, found: Found) -> tuple[FloatArray, Moments]:
        """The weight of each set's rows, and their moments with the prior's made-up rows."""
        strength, width, size = self._strength(state), self._width, self._width + self._size
        centre, scatter = np.zeros((self._count, size)), np.zeros((self._count, size, size))
        centre[:, width:], scatter[:, :width, :width] = self._centre(state), np.diag(strength[1:])
        total, weight = (
            Moments(np.full(self._count, strength[0]), centre, scatter),
            0 * centre[:, 0],
        )
        for number in filter(found.__contains__, self.factors):
            own = as_moments(self.group.graph.factors[number], found[number])
            if (rows := self.group.graph.bindings[number]["mean"].rows) is not None:
                order = np.argsort(rows, kind="stable").reshape(self._count, -1).T
                parts = [Moments(own.weight[at], own.mean[at], own.scatter[at]) for at in order]
                own = sum(parts[1:], parts[0])
            total, weight = total + own, weight + own.weight
        return weight, total

    def updated(self, state: State, found: Found) -> State:
        (weight, total), width = self._pooled(state, found), self._width
        mean, scatter, new = total.mean[:, width:], total.scatter[:, width:, width:], {}
        root = np.zeros(self.blocks[self._root].shape)
        root[:, 0, 0] = total.weight**-0.5
        if width:
            inverse = np.tril(np.linalg.inv(np.linalg.cholesky(total.scatter[:, :width, :width])))
            white, centre = inverse @ total.scatter[:, :width, width:], total.mean[:, :width, None]
            root[:, 1:, 1:], root[:, 1:, :1] = inverse, -inverse @ centre
            slopes, scatter = white.mT @ inverse, scatter - white.mT @ white
            mean = mean - (slopes @ centre)[..., 0]
            new[self._weights] = slopes.reshape(self.blocks[self._weights].shape)
        new |= {self._mean: mean.reshape(self.blocks[self._mean].shape), self._root: root}
        return new | self.of_residuals(state, [(self._rows, weight, scatter)])

    def _misfits(self, state: State) -> FloatArray:
        """(sets, 1 + width) each column's expected squared distance from the prior's mean."""
        gaps, spreads = self._gaps(state), (state[self._root] ** 2).sum(axis=1)
        return np.asarray(self._size * spreads + (gaps * self._pulls(state, gaps)).sum(axis=1))

    def learned(self, state: State) -> State:
        new, block = dict(super().learned(state)), self.blocks[self._mean]
        if (name := setting_key(self.owner, "mean")) in state:
            # One exact line search, which suits a setting of any shape.
            old, pulls = state[name], self._pulls(state, self._gaps(state)[..., :1])
            slope = pooled(pulls.reshape(block.shape), old)
            step = slope * pooled(self._column_scales(state).reshape(block.shape), old)
            moves = by_row(block, step)[..., None]
            bend = np.vdot(moves, self._pulls(state, moves))
            new[name] = np.asarray(old + step * np.vdot(slope, step) / (bend or 1.0))
        if (name := setting_key(self.owner, "strength")) in state:
            misfits = self._misfits({**state, **new})
            new[name] = ratio(np.full(misfits.shape, self._size), misfits, state[name])
        return new

    def expected(self, state: State) -> Mapping[int, Expected]:
        found = dict(super().expected(state))
        for number, own in found.items():
            spread = np.sqrt(self._size) * state[self._root][self.group.rows(number, "mean")]
            if self._width:
                found[number] = own._replace(spread=spread)
            else:
                found[number] = Expected(offset=-(spread[:, 0, 0] ** 2) / 2 + own.offset)
        return found

    def divergence(self, state: State) -> float:
        strength = self._strength(state)
        logs = np.log(strength * diagonal(state[self._root]) ** 2)
        own = (strength * self._misfits(state) - self._size * (1 + logs)).sum() / 2
        return float(own + super().divergence(state))

    def _by_entry(self, units: FloatArray) -> FloatArray:
        """(sets, size), from a value for each variance or for each matrix."""
        own = units.reshape(row_count(self.block), -1)[self._rows]
        return np.broadcast_to(own, (self._count, self._size))

    def _column_scales(self, state: State) -> FloatArray:
        return self._by_entry(diagonal(self.squares(state[self.key])))

    def _of_block(self, columns: FloatArray, key: str) -> FloatArray:
        """From (..., sets, size, 1 + width)."""
        own = columns[..., 0] if key == self._mean else columns[..., 1:]
        return own.reshape(*columns.shape[:-3], *self.blocks[key].shape)

    def _student(self, state: State, key: str) -> tuple[FloatArray, FloatArray]:
        """The degrees of freedom and the squared scale of each coefficient."""
        dof = self._by_entry(state[self.dof])[..., None] + np.zeros(1 + self._width)
        spreads = (state[self._root] ** 2).sum(axis=1, keepdims=True)
        squares = dof * self._column_scales(state)[..., None] * spreads / (dof - self.dim + 1)
        return self._of_block(dof - self.dim + 1, key), self._of_block(squares, key)

    def moments(self, state: State, key: str) -> tuple[FloatArray, FloatArray]:
        if key == self.key:
            return super().moments(state, key)
        dof, squares = self._student(state, key)
        variance = np.divide(dof * squares, dof - 2, out=np.full(dof.shape, np.inf), where=dof > 2)
        return state[key], variance

    def quantile(self, state: State, key: str, share: float) -> FloatArray:
        if key == self.key:
            return super().quantile(state, key, share)
        dof, squares = self._student(state, key)
        return np.asarray(state[key] + stdtrit(dof, share) * np.sqrt(squares))

    def draw(self, state: State, count: int, rng: np.random.Generator) -> State:
        roots = self.draw_roots(state, count, rng)
        noise = rng.standard_normal((count, self._count, self._size, 1 + self._width))
        own = roots.reshape(count, row_count(self.block), -1, self.dim)[:, self._rows]
        noise = (own @ noise if self.is_matrix else own * noise) @ state[self._root]
        drawn = {key: state[key] + self._of_block(noise, key) for key in self.keys[1:]}
        return {self.key: self.of_roots(roots), **drawn}

    def parameters(self, state: State, key: str) -> State:
        if key == self.key:
            return super().parameters(state, key)
        strength = diagonal(state[self._root])[:, 0] ** -2
        return {
            "mean": state[key],
            "strength": strength.reshape(self.blocks[self._mean].shape[:-1]),
        }
