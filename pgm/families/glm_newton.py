"""Iteratively reweighted least squares, with step halving and a pseudo-inverse."""

from dataclasses import dataclass, replace

import numpy as np

from pgm.arrays import FloatArray
from pgm.families.glm_outputs import Output
from pgm.families.mlp_layers import runs

_MAX_STEPS = 100
_MAX_HALVINGS = 60
#: Iteration ends when a step promises less than this share of the deviance.
_TOLERANCE = 1e-14
#: A direction with less than this share of the largest curvature is left alone.
_MIN_CURVATURE = 1e-14
#: This many rows for each coefficient measure the curvature to within about a tenth.
_ROWS_PER_COEFFICIENT = 250


@dataclass(frozen=True)
class Regression:
    """Weighted rows for (k, 1 + width) coefficients, of which the first column is the bias."""

    output: Output
    targets: FloatArray
    x: FloatArray
    weights: FloatArray

    def solve(self, starts: list[FloatArray], tolerance: float = _TOLERANCE) -> FloatArray:
        """Coefficients that fit no worse than the first start, and best where a best exists.

        With many rows, a sample of them gives the start and the curvature. That curvature is kept
        for as long as it converges fast, so most steps cost one pass over the data.
        """
        inverse = None
        stride = len(self.x) // (_ROWS_PER_COEFFICIENT * starts[0].size)
        if stride >= 4:
            sample = self._sample(stride)
            guess = sample.solve(starts, 1e-6)
            root, is_complete = sample._inverse(guess)
            # A sample that is separable, or lacks a rare level, is no guide to the whole.
            if is_complete and (self.output.dispersed or sample._uncertainty(root) < 1):
                starts, inverse = [starts[0], guess], root
        scores = [self._score(start) for start in starts]
        best = int(np.argmax(np.nan_to_num([fit for fit, _ in scores], nan=-np.inf)))
        coefficients, (fit, gradient) = starts[best], scores[best]
        scale = 0.0 if self.output.dispersed else float(self.weights.sum())
        previous = np.inf
        for _ in range(_MAX_STEPS if np.isfinite(fit) else 0):
            if inverse is not None and np.sum((inverse.T @ gradient) ** 2) > 0.1 * previous:
                inverse = None
            root = self._inverse(coefficients)[0] if inverse is None else inverse
            pull = root.T @ gradient
            step, previous = (root @ pull).reshape(coefficients.shape), float(pull @ pull)
            is_last = previous <= tolerance * (abs(fit) + scale)
            if is_last and (inverse is not None or abs(fit) < 1e-6 * scale):
                break
            for halvings in range(1 if is_last else _MAX_HALVINGS):
                trial = coefficients + step / 2**halvings
                if (scored := self._score(trial))[0] >= fit:
                    break
            gain = scored[0] - fit
            if gain >= 0:
                coefficients, (fit, gradient) = trial, scored
            if is_last or not (gain > 0 or inverse is not None):
                break
        return coefficients

    def _sample(self, stride: int) -> "Regression":
        return replace(
            self,
            targets=self.targets[::stride],
            x=np.ascontiguousarray(self.x[::stride]),
            weights=self.weights[::stride] * stride,
        )

    def _uncertainty(self, root: FloatArray) -> float:
        """The mean standard error of the weights, each times the range of its column."""
        by_unit = root.reshape(-1, 1 + self.x.shape[1], root.shape[1])
        reach = np.ptp(self.x, axis=0) @ np.linalg.norm(by_unit[:, 1:], axis=2).T
        return float(reach.max() / max(self.x.shape[1], 1))

    def _predictor(self, coefficients: FloatArray, run: slice) -> FloatArray:
        return self.x[run] @ coefficients[:, 1:].T + coefficients[:, 0]

    def _score(self, coefficients: FloatArray) -> tuple[float, FloatArray]:
        """Minus half the deviance, and its flat gradient."""
        total, gradient = 0.0, np.zeros(coefficients.shape)
        for run in runs(*self.x.shape):
            fit, score = self.output.fit(self._predictor(coefficients, run), self.targets[run])
            total += float((self.weights[run] @ fit).sum())
            score = score * self.weights[run, None]
            gradient[:, 0] += score.sum(axis=0)
            gradient[:, 1:] += score.T @ self.x[run]
        return total, gradient.ravel()

    def _inverse(self, coefficients: FloatArray) -> tuple[FloatArray, bool]:
        """R such that R @ R.T inverts the information, and whether that has full rank."""
        k, width = coefficients.shape
        # About one of the rows, a constant column is exactly zero and an offset costs no digits.
        origin = self.x[self.weights.argmax()]
        information = self._information(coefficients, origin).reshape(k * width, k * width)
        scale = np.sqrt(np.diag(information).clip(0))
        scale[scale < 1e-150] = np.inf
        values, vectors = np.linalg.eigh(information / scale / scale[:, None])
        kept = values > _MIN_CURVATURE * len(values) * values[-1]
        root = (vectors[:, kept] / np.sqrt(values[kept]) / scale[:, None]).reshape(k, width, -1)
        root[:, 0] -= origin @ root[:, 1:]
        return root.reshape(k * width, -1), bool(kept.all())

    def _information(self, coefficients: FloatArray, origin: FloatArray) -> FloatArray:
        k, width = coefficients.shape
        total = np.zeros((k, width, k, width))
        for run in runs(len(self.x), k * width):
            curvature = self.output.information(self._predictor(coefficients, run))
            curvature *= self.weights[run, None, None]
            design = np.empty((len(curvature), width))
            design[:, 0] = 1.0
            np.subtract(self.x[run], origin, out=design[:, 1:])
            if k == 1:
                design *= np.sqrt(curvature[:, 0].clip(0))
                total[0, :, 0] += design.T @ design
                continue
            for unit in range(k):
                scaled = curvature[:, unit, : unit + 1, None] * design[:, None, :]
                part = design.T @ scaled.reshape(len(design), -1)
                total[unit, :, : unit + 1] += part.reshape(width, unit + 1, width)
        # Only the lower triangle is filled, and only that is read.
        return total
