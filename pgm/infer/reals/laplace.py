"""Laplace's approximation by repeated exact Gaussian passes, and importance sampling from it.

Gaps that no factor joins are independent, so each connected *part* has its own step lengths and
its own importance weights (Durbin and Koopman, 1997).
"""

import math
from functools import partial
from typing import Any

import numpy as np

from pgm.arrays import FloatArray, IntArray, safe_log
from pgm.data.encoded import Data
from pgm.errors import ImpossibleEvidenceError, ModelError, UnsupportedError
from pgm.graph.graph import Graph
from pgm.graph.model import Model, one_set
from pgm.graph.statistics import Expectations
from pgm.graph.variables import Real
from pgm.infer.exact.passes import ExactPass
from pgm.infer.exact.workspace import Workspace
from pgm.infer.normalization import case_weights
from pgm.infer.reals.cells import Cells, Lines, log_densities, on_whole_line
from pgm.infer.reals.draws import DrawnBeliefs, Draws, resampled
from pgm.infer.reals.method import Beliefs, Evidence
from pgm.infer.reals.particles.filtering import overlooked, rough_moments
from pgm.infer.reals.quadrature.nodes import components
from pgm.infer.reals.surrogate import Site, Surrogate

_MAX_STEPS, _MAX_HALVINGS = 100, 40
#: Draws are made and weighed in batches of about this many numbers.
_BATCH_ENTRIES = 1 << 20
#: With fewer effective draws than this, or a quarter of all, the approximation does not fit.
_LEAST_SIZE = 20


class LaplacePass:
    """Every run of it uses the same random numbers, and starts from the last mode.

    With no number of `draws`, as in learning, larger data get fewer.
    """

    def __init__(
        self, graph: Graph, data: Data, workspace: Workspace, draws: int = 0, seed: int = 0
    ) -> None:
        self._cells = cells = Cells(graph, data)
        draws = draws or int(np.clip(_BATCH_ENTRIES // max(cells.table.size, 1), 200, 1000))
        self._workspace, self._count, self._seed = workspace, draws + -draws % 8, seed
        needed = cells.needed()
        self._unknown = unknown = cells.unknown(needed)
        if (others := unknown & ~cells.of_kind(Real)[:, None]).any():
            raise cells.refusal(others, "a Gaussian cannot stand for it. Use pgm.engine.")
        self._mode = mode = Draws(cells, unknown, 1)
        self._lines = [*filter(len, (cells.lines(n, needed) for n in range(len(graph.factors))))]
        named = [
            np.hstack([mode.numbers[own.index(at)] for at in range(len(own.places))])
            for own in self._lines
        ]
        pairs = [
            np.stack(np.broadcast_arrays(n, n.max(axis=1, keepdims=True)))[:, n >= 0] for n in named
        ]
        gaps = len(mode.values) - 1
        self._parts = components(gaps, np.hstack([np.empty((2, 0), np.int64), *pairs]))
        count, cases = self._parts.max(initial=-1) + 1, len(data.bounds) - 1
        self._case_of = np.repeat(np.arange(cases), np.diff(data.bounds))
        # The lines with no gap make one more part for each case.
        self._cases = np.concatenate([np.zeros(count, dtype=np.int64), np.arange(cases)])
        self._cases[self._parts] = self._case_of[mode.gaps[1]]
        self._labels: dict[Lines, IntArray] = {}
        self._sites = []
        for lines, numbers in zip(self._lines, named, strict=True):
            last = numbers.max(axis=1)
            own = np.where(
                last < 0, count + self._case_of[lines.row], np.append(self._parts, 0)[last]
            )
            self._labels[lines] = own
            if lines.number not in graph.gaussian_factors and last.max() >= 0:
                self._sites.append(Site(lines[last >= 0], mode))
                self._labels[self._sites[-1].lines] = own[last >= 0]
        self._surrogate, self._is_started = Surrogate(cells, mode, self._sites), False

    def _by_part(self, labels: IntArray, logs: FloatArray) -> FloatArray:
        from scipy.sparse import csc_array

        ends = np.arange(len(labels) + 1)
        return np.asarray(
            csc_array((np.ones(len(labels)), labels, ends), (len(self._cases), len(labels))) @ logs
        )

    def _logs(self, model: Model, lines: Lines, draws: Draws) -> FloatArray:
        """(parts, count) the log densities of some lines."""
        sets, split = model.sets(lines.number), draws.parts(lines)
        is_hidden = lines.factor.directed and draws.numbers[lines.index(-1)].max() >= 0
        try:
            with on_whole_line(lines.factor, bool(is_hidden)):
                logs = log_densities(lines.factor, sets, split, len(lines) * draws.count)
        except ModelError:
            if lines.number not in model.graph.gaussian_factors:
                raise
            # Every point that is visited obeys a singular Gaussian's constraints.
            logs = np.zeros(len(lines) * draws.count)
            for where, number, y, x in split:
                mean, covariance = lines.factor.family.moments(one_set(sets, number), x)
                covariance = covariance if covariance.strides[0] else covariance[:1]
                precision = np.linalg.pinv(covariance, hermitian=True)
                logs[where] = -0.5 * np.einsum("ni,nij,nj->n", y - mean, precision, y - mean)
        return self._by_part(self._labels[lines], logs.reshape(len(lines), -1))

    def _height(self, model: Model) -> FloatArray:
        return np.asarray(sum(self._logs(model, lines, self._mode)[:, 0] for lines in self._lines))

    def _completed(
        self, exact: ExactPass, gaussian: Model, count: int | None, rng: Any
    ) -> FloatArray:
        """(gaps, count) draws of the surrogate, or its mode."""
        if not len(self._parts):
            return np.empty((0, count or 1))
        cells, filled = self._cells, exact.complete(gaussian, count, rng)[1]
        entries, rows = self._mode.gaps
        values, owners = np.empty((len(rows), count or 1)), cells.owners[entries]
        variables, starts = np.unique(owners, return_index=True)
        for variable, first, end in zip(
            variables.tolist(), starts, [*starts[1:], len(rows)], strict=True
        ):
            own = filled.values[variable].reshape(count or 1, cells.data.rows, -1)
            values[first:end] = own[
                :, rows[first:end], entries[first:end] - cells.firsts[variable]
            ].T
        return values

    def _start(self, model: Model, gaussian: Model) -> None:
        """The prior's mode, near rough values for the children of other families."""
        cells, mode = self._cells, self._mode
        mode.values[:-1], variances = 0.0, np.ones(cells.table.shape)
        if self._surrogate.vague.any() and cells.graph.is_slice:
            mean, variances = rough_moments(model, cells)
            mode.values[:-1, 0] = mean[mode.gaps]
        elif self._surrogate.vague.any():
            draws = Draws(cells, self._unknown, 33)
            draws.fill(model, np.random.default_rng(0))
            mode.values[:-1, 0] = np.median(draws.values[:-1], axis=1)
        for site in self._sites:
            site.flatten(mode)
        exact = ExactPass(self._surrogate.graph, self._surrogate.data(variances), self._workspace)
        mode.values[:-1] = self._completed(exact, gaussian, None, None)

    def _failure(self, row: int, what: str) -> UnsupportedError:
        where = f" in row {row}" * (self._cells.data.rows > 1)
        return UnsupportedError(
            f"The Gaussian approximation {what}{where}. Check the data, or use pgm.engine."
        )

    def _fit(self, model: Model, gaussian: Model) -> tuple[ExactPass, FloatArray]:
        """Newton's method. Returns the pass of the last surrogate, and its mode."""
        mode = self._mode
        if not len(self._parts):
            exact = ExactPass(self._surrogate.graph, self._surrogate.data(), self._workspace)
            return exact, mode.values[:-1]
        if not self._is_started or (model.graph.gaussian_factors and self._is_singular(model)):
            self._start(model, gaussian)
        self._is_started, height, is_done = False, self._height(model), not self._sites
        for _ in range(_MAX_STEPS):
            for site in self._sites:
                for line in np.flatnonzero(~site.expand(model, mode))[:1]:
                    what = f"finds no smooth positive density for {site.lines.factor.name}"
                    raise self._failure(site.lines.row[line], what)
            exact = ExactPass(self._surrogate.graph, self._surrogate.data(), self._workspace)
            here, there = mode.values[:-1].copy(), self._completed(exact, gaussian, None, None)
            if is_done:
                self._is_started = True
                return exact, there
            lengths = np.ones(len(height))
            for _ in range(_MAX_HALVINGS):
                mode.values[:-1] = here + lengths[self._parts, None] * (there - here)
                new = self._height(model)
                if not (is_lower := new < height - 1e-11 * (1 + np.abs(height))).any():
                    break
                lengths[is_lower] /= 2
            gains = np.subtract(new, height, out=np.zeros(len(new)), where=new != height)
            height, is_done = new, gains.max() < 1e-7
        raise self._failure(mode.gaps[1][np.argmax(gains[self._parts])], "did not settle on a mode")

    def _is_singular(self, model: Model) -> bool:
        """Whether the last mode may break the constraints of these parameters."""
        for number in model.graph.gaussian_factors - model.graph.reading.keys():
            covariance = model.graph.factors[number].family.linear_gaussian(model.sets(number))[2]
            if np.linalg.slogdet(covariance)[0].min() <= 0:
                return True
        return False

    def _log_ratios(self, model: Model, draws: Draws) -> tuple[FloatArray, FloatArray]:
        """(parts, count) the log of the model's density over the surrogate's, and of the latter."""
        stand_ins = self._by_part(self._parts, self._surrogate.vague_logs(draws)[0])
        for site in self._sites:
            stand_ins += self._by_part(self._labels[site.lines], site.log_densities(draws))
        ratios, heights = -stand_ins, stand_ins
        for lines in self._lines:
            own = heights if lines.number in model.graph.gaussian_factors else ratios
            own += self._logs(model, lines, draws)
        return ratios, heights

    def _weighed(
        self, model: Model, count: int, rng: np.random.Generator
    ) -> tuple[Evidence, Draws, FloatArray]:
        """Draws in mirrored pairs, with their (parts, count) normalized weights."""
        cells, gaussian = self._cells, self._surrogate.model(model)
        exact, centre = self._fit(model, gaussian)
        draws, logs = Draws(cells, self._unknown, count), np.zeros((len(self._cases), count))
        size = 8 * max(_BATCH_ENTRIES // (8 * max(cells.table.size, 1)), 2)
        peak = Draws(cells, self._unknown, 1)
        peak.values[:-1] = centre
        dims = np.bincount(self._parts, minlength=len(self._cases))[:, None]
        # A posterior's tails are often heavier than its curvature says. So a quarter of the draws
        # are spread wider, and all are weighed against that mixture.
        is_mixed = self._sites and not self._is_singular(model)
        wider = 1 + 6 * bool(is_mixed) / np.sqrt(dims.clip(1))
        top = self._log_ratios(model, peak)[1]
        for first in range(0, count, size):
            batch = Draws(cells, self._unknown, min(size, count - first))
            moves = self._completed(exact, gaussian, batch.count // 2, rng) - centre
            moves[:, ::4] *= np.sqrt(wider[self._parts])
            batch.values[:-1, ::2], batch.values[:-1, 1::2] = centre + moves, centre - moves
            draws.values[:, first : first + size] = batch.values
            ratios, heights = self._log_ratios(model, batch)
            wide = (top - heights) * (1 - 1 / wider) - dims / 2 * np.log(wider)
            mixture = np.logaddexp(math.log(0.75), math.log(0.25) + wide)
            logs[:, first : first + size] = ratios - mixture
        constants = self._surrogate.vague_logs(peak)[1]
        tops, cases = logs.max(axis=1), len(cells.data.bounds) - 1
        for part in np.flatnonzero(~np.isfinite(tops))[:1]:
            raise ImpossibleEvidenceError(
                f"The evidence from row {cells.data.bounds[self._cases[part]]} is impossible under "
                "every draw. Correct it, or the parameters that rule it out."
            )
        weights = np.exp(logs - tops[:, None])
        means = weights.mean(axis=1)
        weights /= count * means[:, None]
        for variable, soft in cells.data.likelihoods.items():
            constants = constants - safe_log(soft[np.arange(len(soft)), cells.data.codes[variable]])
        totals = exact.log_likelihoods(gaussian) - np.bincount(self._case_of, constants, cases)
        totals += np.bincount(self._cases, tops + np.log(means), cases)
        pairs = weights.reshape(len(weights), count // 8, 4, 2).sum(axis=-1)
        variances = np.bincount(self._cases, count / 8 * pairs.var(axis=1, ddof=1).sum(1), cases)
        sizes = np.append(1 / (weights**2).sum(axis=1), count)
        method = f"Gaussian approximation with {sizes.min():.0f} effective draws of {count:,}"
        worst = cells.data.bounds[np.append(self._cases, 0)[sizes.argmin()]]
        remedy = ", or pgm.ParticleFilter" * cells.graph.is_slice
        doubt = (
            f"The Gaussian approximation fits badly from row {worst}: {sizes.min():.1f} of "
            f"{count:,} draws are effective. Use more draws{remedy}."
        ) * bool(sizes.min() < min(_LEAST_SIZE, count / 4))
        errors = np.sqrt(variances), math.sqrt(variances.sum())
        found = Evidence(totals, partial(tuple, errors), method, doubt, sizes.min().item())
        return found, draws, weights

    def _run(self, model: Model) -> tuple[Evidence, Draws, FloatArray]:
        return self._weighed(model, self._count, np.random.default_rng(self._seed))

    def evidence(self, model: Model) -> Evidence:
        return self._checked(model, self._run(model)[0])

    def _checked(self, model: Model, found: Evidence) -> Evidence:
        """A log density that is not concave may have other modes."""
        if not model.graph.is_slice or not any(s.bends_up for s in self._sites):
            return found
        return found._replace(doubt=overlooked(model, self._cells, found.logs) or found.doubt)

    def expectations(self, model: Model) -> Expectations:
        evidence, draws, weights = self._run(model)
        statistics = {
            own.number: draws.statistics(own, weights[self._labels[own]]) for own in self._lines
        }
        total = float(case_weights(self._cells.data) @ evidence.logs)
        method = f"{evidence.method}, standard error {evidence.errors()[1]:.1g}"
        return Expectations(total, statistics, "exact", method, evidence.doubt, is_rough=True)

    def _whole(self, model: Model, values: FloatArray, rng: np.random.Generator) -> Draws:
        """Equally likely draws, with the gaps that bear on no evidence drawn given them."""
        whole = Draws(self._cells, np.isnan(self._cells.table), values.shape[1])
        whole.values[whole.numbers[self._mode.gaps]] = values
        whole.fill(model, rng)
        return whole

    def _resampled(self, draws: Draws, weights: FloatArray, rng: np.random.Generator) -> FloatArray:
        chosen = rng.permuted(resampled(weights, rng.random()), axis=1)
        return np.take_along_axis(draws.values[:-1], chosen[self._parts], axis=1)

    def draws(self, model: Model, count: int, rng: np.random.Generator) -> tuple[Evidence, Draws]:
        evidence, draws, weights = self._weighed(model, max(self._count, count + -count % 8), rng)
        return self._checked(model, evidence), self._whole(
            model, self._resampled(draws, weights, rng)[:, :count], rng
        )

    def beliefs(self, model: Model, filtered: bool) -> tuple[Evidence, Beliefs]:
        if filtered:
            raise UnsupportedError(
                "A Gaussian approximation does not filter. Use pgm.ParticleFilter."
            )
        (evidence, draws, weights), rng = self._run(model), np.random.default_rng([self._seed, 1])
        return self._checked(model, evidence), DrawnBeliefs(
            self._whole(model, self._resampled(draws, weights, rng), rng)
        )
