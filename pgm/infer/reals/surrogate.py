"""A linear-Gaussian graph in which a quadratic stands for each other factor."""

import math
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from pgm.arrays import BoolArray, FloatArray
from pgm.data.encoded import Data, Values
from pgm.graph.factors import Factor, Member, Start, conditional
from pgm.graph.family import Family, Params, Signature
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.parameters import Parameter, Shape
from pgm.graph.rewriting import keyed
from pgm.graph.variables import Input, Plate, Real, Selection
from pgm.infer.reals.cells import Cells, Lines, flattened, log_densities, on_whole_line
from pgm.infer.reals.draws import Draws

#: Differences are taken over steps that bend a log density by about this much.
_BEND = 1e-5
_HALF_LOG_2PI = math.log(2 * math.pi) / 2


class Site:
    """The lines of a factor that have hidden reals, each with an expansion about a point.

    That is the density of an observation `target` ~ N(weights @ the reals, identity).

    Attributes:
        places: Those in the scope that have a hidden entry in some line.
        numbers: (lines, dim) the gap of each entry there, or -1.
        steps: (lines, dim) those of the differences.
        bends_up: Whether its log density was ever found not to be concave.
    """

    bends_up = False

    def __init__(self, lines: Lines, point: Draws) -> None:
        self.lines = lines
        numbers = [point.numbers[lines.index(at)] for at in range(len(lines.places))]
        self.places = [at for at, own in enumerate(numbers) if own.max() >= 0]
        self.numbers = np.hstack([numbers[at] for at in self.places])
        self._free, self.dim = self.numbers >= 0, self.numbers.shape[1]
        self._models_child = bool(lines.factor.directed and numbers[-1].max() >= 0)
        self.steps = np.full(self.numbers.shape, 1e-3)
        self.weights, self.target = np.zeros((*self.steps.shape, self.dim)), 0 * self.steps

    def values(self, draws: Draws) -> FloatArray:
        """(lines, dim, count), with zero for what is observed."""
        return np.where(self._free[..., None], draws.values[self.numbers], 0.0)

    def _logs(self, model: Model, point: Draws, moves: FloatArray) -> FloatArray:
        """(lines, moves) log densities, some multiples of the steps away from the point."""
        lines, first = self.lines, 0
        columns = [point.column(lines, at) for at in range(len(lines.places))]
        shifts = moves * (self.steps * self._free)[:, None]
        for at in self.places:
            width = columns[at].shape[-1]
            columns[at], first = columns[at] + shifts[..., first : first + width], first + width
        split, count = flattened(lines, columns, (len(moves),)), len(lines) * len(moves)
        with on_whole_line(lines.factor, self._models_child):
            logs = log_densities(lines.factor, model.sets(lines.number), split, count)
        return logs.reshape(len(lines), -1)

    def flatten(self, point: Draws) -> None:
        """An expansion that says next to nothing."""
        self.weights = 1e-6 * self._free[:, None] * np.eye(self.dim)
        self.target = (self.weights @ self.values(point))[..., 0]

    def expand(self, model: Model, point: Draws) -> BoolArray:
        """Match the slope and the curvature at a point. Returns which lines have them."""
        dim, unit, meets_edge = self.dim, np.eye(self.dim), np.zeros(self.steps.shape, dtype=bool)
        with np.errstate(all="ignore"):
            for tries in range(10, 0, -1):
                logs = self._logs(model, point, np.vstack([0 * unit[:1], unit, -unit]))
                centre, up, down = logs[:, :1], logs[:, 1 : dim + 1], logs[:, dim + 1 :]
                bends = 2 * centre - up - down
                # The density itself chooses each step, whatever the units are.
                size = np.abs(bends) + _BEND * (up - down) ** 2
                ratio = np.nan_to_num(size / (_BEND + 1e-10 * np.abs(centre)), nan=np.inf)
                is_off = self._free & ((ratio > 30) | ((ratio < 1 / 30) & (self.steps < 1e12)))
                meets_edge |= ~np.isfinite(bends)
                if tries == 1 or not is_off.any():
                    break
                self.steps = np.where(
                    is_off, self.steps / np.sqrt(ratio).clip(0.03, 100), self.steps
                )
            curvature = bends[..., None] * unit
            if dim > 1:
                a, b = np.array([*combinations(range(dim), 2)]).T
                both = self._logs(model, point, np.vstack([unit[a] + unit[b], -unit[a] - unit[b]]))
                along = 2 * centre - both[:, : len(a)] - both[:, len(a) :]
                curvature[:, a, b] = curvature[:, b, a] = (along - bends[:, a] - bends[:, b]) / 2
        # A step that the edge of the support keeps short says nothing of the density's width.
        is_smooth = np.isfinite(curvature).all(axis=(1, 2)) & ~(meets_edge & is_off).any(axis=1)
        if is_smooth.all():
            values, vectors = np.linalg.eigh(curvature)
            slopes = np.einsum("lij,li->lj", vectors, (up - down) / 2)
            self.bends_up |= bool(values.min() < -_BEND / 100)
            # Where the density bends upwards, or not at all, only its slope is kept.
            values = np.abs(values) if self._models_child else values
            roots = np.sqrt(np.maximum(values, 1e-6 * slopes**2 + 1e-24))
            # The symmetric root moves smoothly with the parameters, and so do the draws.
            root = (vectors * roots[:, None]) @ vectors.mT
            self.weights = root * (self._free / self.steps)[:, None]
            pulls = vectors @ (slopes / roots)[..., None]
            self.target = (self.weights @ self.values(point) + pulls)[..., 0]
        return np.asarray(is_smooth)

    def log_densities(self, draws: Draws) -> FloatArray:
        """(lines, count) those of the expansion."""
        values = self.values(draws)
        fitted = self.weights * values if self.dim == 1 else self.weights @ values
        misses = fitted - self.target[..., None]
        return np.asarray(
            -0.5 * np.einsum("lds,lds->ls", misses, misses) - self.dim * _HALF_LOG_2PI
        )


class Surrogate:
    """The graph's linear-Gaussian factors, and an observation for each site.

    A hidden child of another family gets a vague Gaussian about the point, as it needs some
    conditional.

    Attributes:
        vague: (entries,) those children's.
    """

    def __init__(self, cells: Cells, point: Draws, sites: list[Site]) -> None:
        graph, self._cells, self._sites = cells.graph, cells, sites
        split, self._point = len(graph.repeated), point
        repeated = [keyed(graph, n) for n in sorted(graph.gaussian_factors) if n < split]
        initial: list[Factor | Start] = [
            keyed(graph, n) for n in sorted(graph.gaussian_factors) if n >= split
        ]
        is_linear, is_other = np.zeros((2, len(cells.sizes)), dtype=bool)
        for number, (factor, scopes) in enumerate(zip(graph.factors, graph.scopes, strict=True)):
            (is_linear if number in graph.gaussian_factors else is_other)[scopes[:, -1]] |= (
                factor.directed
            )
        initial += [s for s in graph.initial if isinstance(s, Start) and s.rule == "diffuse"]
        is_vague = is_other & cells.by_variable(point.numbers >= 0).any(axis=1)
        self.vague, self._is_linear = is_vague[cells.owners], is_linear
        added: list[Plate] = []
        self._vague_entries = []
        for group, start, end in zip(
            graph.variables.groups, graph.variables.starts, graph.variables.starts[1:], strict=False
        ):
            if len(own := np.flatnonzero(is_vague[start:end])):
                child: Member = Selection(group, own) if isinstance(group, Plate) else group
                kind = group.prototype if isinstance(group, Plate) else group
                mean, variance = (
                    Plate(
                        Input(f"{role} of {kind.name}", kind.width, constant=kind.constant),
                        len(own),
                    )
                    for role in ("vague mean", "vague variance")
                )
                # The default key would be that of the weights of the child's own factor.
                none = Parameter(key=f"vague weights of {kind.name}")
                family = _Gaussian(mean=mean, weights=none, variance=variance)
                repeated.append(conditional(child, family, shared=True))
                added += [mean, variance]
                self._vague_entries.append(cells.entries(own + start))
        for site in sites:
            factor, name = site.lines.factor, f"of factor {site.lines.number}"
            target = Plate(Real(f"target {name}", site.dim), factor.copies)
            weights = Plate(Input(f"slopes {name}", site.dim**2), factor.copies)
            fixed = {"mean": np.zeros(site.dim), "variance": np.ones(site.dim)}
            inputs = [factor.members[at] for at in site.places]
            repeated.append(
                conditional(target, _Gaussian(weights=weights, **fixed), inputs=inputs, shared=True)
            )
            if repeated[-1].lag:
                initial.append(conditional(target, _Gaussian(**fixed), shared=True))
            added += [target, weights]
        self.graph = Graph(repeated, initial=initial, variables=[*graph.variables.groups, *added])
        self._centre = self._variance = np.empty(0)

    def model(self, model: Model) -> Model:
        blocks, given = self.graph.blocks, model.parameters
        return Model(
            self.graph,
            {
                k: given[k].reshape(b.shape)
                for k, b in blocks.items()
                if k in given and given[k].size
            },
        )

    def data(self, variances: FloatArray | None = None) -> Data:
        """The sites' present observations. `variances` are the (entries, rows) vague ones."""
        cells, point, data = self._cells, self._point, self._cells.data
        if variances is None:
            scales = np.full(len(point.values), np.inf)
            for site in self._sites:
                np.minimum.at(scales, site.numbers, site.steps / math.sqrt(_BEND))
            is_vague = self.vague[:, None] & (point.numbers >= 0)
            variances = 1e4 * np.where(is_vague, scales[point.numbers], 1.0) ** 2
        centre = np.where(
            point.numbers < 0, np.nan_to_num(cells.table), point.values[point.numbers, 0]
        )
        self._centre, self._variance = centre, variances
        # What has no conditional here and is hidden has no bearing on the evidence.
        modelled = (self._is_linear[cells.owners] | self.vague)[:, None]
        table = np.where(modelled, cells.table, np.nan_to_num(cells.table))
        starts, blocks = self.graph.variables.starts, {}
        count = len(cells.graph.variables.groups)
        for start, end in pairwise(starts[: count + 1]):
            own = table[cells.firsts[start] : cells.firsts[end]]
            if not cells.sizes[start] and not np.isnan(own).all():
                blocks[start] = own.reshape(end - start, -1, data.rows).mT
        added = [own[entries].mT for entries in self._vague_entries for own in (centre, variances)]
        for site in self._sites:
            lines = site.lines
            target = np.full((lines.factor.copies, data.rows, site.dim), np.nan)
            weights = np.zeros((*target.shape[:2], site.dim**2))
            target[lines.copy, lines.row] = site.target
            weights[lines.copy, lines.row] = site.weights.reshape(len(lines), -1)
            added += [target, weights]
        blocks.update(zip(starts[count:], added, strict=False))
        codes = np.full((starts[-1], data.rows), -1, dtype=np.int32)
        codes[: len(data.codes)] = np.where(cells.sizes[:, None] > 0, data.codes.clip(0), -1)
        values = Values({first: np.ascontiguousarray(own) for first, own in blocks.items()})
        return Data(codes, values, lengths=data.lengths)

    def vague_logs(self, draws: Draws) -> tuple[FloatArray, FloatArray]:
        """The vague Gaussians' log densities: (gaps, count), and (rows,) at what is observed."""
        gaps, cells = draws.gaps, self._cells
        own, logs = self.vague[gaps[0]], np.zeros((len(gaps[0]), draws.count))
        constants = -0.5 * np.log(self._variance) - _HALF_LOG_2PI
        misses = draws.values[:-1][own] - self._centre[gaps][own, None]
        logs[own] = constants[gaps][own, None] - 0.5 * misses**2 / self._variance[gaps][own, None]
        once = ~cells.network.is_constant[cells.owners, None] | (cells.data.steps == 0)
        return logs, (constants * (self.vague[:, None] & ~np.isnan(cells.table) & once)).sum(axis=0)


class _Gaussian(Family):
    """A linear-Gaussian conditional with independent entries, for the exact pass alone."""

    linear = "mean", "weights"

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)

    def shapes(self, signature: Signature) -> dict[str, Shape]:
        dim = signature.dim
        variance = Shape((dim,), "nonnegative")
        return {
            "mean": Shape((dim,)),
            "weights": Shape((dim, signature.width)),
            "variance": variance,
        }

    def linear_gaussian(self, sets: Params) -> tuple[FloatArray, FloatArray, FloatArray]:
        variance = sets["variance"]
        return sets["mean"], sets["weights"], variance[..., None] * np.eye(variance.shape[-1])
