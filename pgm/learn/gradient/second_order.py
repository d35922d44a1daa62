"""Iterations that raise a target. Each reports every step, and returns why it stopped."""

import contextlib
from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any, Literal, TypeAlias

import numpy as np

from pgm.arrays import FloatArray
from pgm.learn.gradient.targets import Target, differences

Stop: TypeAlias = Literal["converged", "max_iter", "stopped", "stalled"]
#: Takes the point and its value after a step. A true result stops the climb.
Report: TypeAlias = Callable[[FloatArray, float], bool]

_MAX_DAMPING = 1e12
#: Along axes on which each case has unit curvature: the step of a difference, and the least
#: curvature that it resolves.
_PROBE, _FAINT_BEND = 1e-3, 1e-5
#: Redundant parameters would go so far that rounding passed for curvature. This is in the units
#: of the first axes.
_LONGEST_AXIS = 1e9


class _Stalled(Exception):
    """Leaves one of SciPy's line searches."""


def with_scipy(
    target: Target,
    start: FloatArray,
    method: str,
    max_iter: int,
    tol: float,
    report: Report,
    units: FloatArray | float = 1.0,
    weight: float = 1.0,
    persists: bool = True,
    lowest: FloatArray | None = None,
) -> Stop:
    """Run one of SciPy's line-search methods until five steps in a row gain less than `tol`.

    SciPy sees the coordinates over `units`, and the target over `weight`. Unless it `persists`, it
    also ends where a line search fails on a step that promised less than `tol`. L-BFGS-B keeps
    the coordinates at or above any `lowest`.
    """
    from scipy.optimize import Bounds, minimize

    height = -np.inf
    slope = np.zeros_like(start)
    here, here_slope = start / units, slope
    steps = small_steps = 0
    reason: Stop | None = None

    def loss(point: FloatArray) -> tuple[float, FloatArray]:
        nonlocal height, slope, here_slope
        value, gradient = target.trial(point * units)
        if height == -np.inf:
            height, here_slope = value, gradient * units / weight
        elif not persists and value <= height and here_slope @ (point - here) * weight < tol:
            raise _Stalled
        if value == -np.inf:
            # SciPy's line searches back away from a wall, but give up at an infinity.
            return (abs(height) - height) / weight + 1, slope
        slope = gradient * units / weight
        return -value / weight, -slope

    def after_step(intermediate_result: Any) -> None:
        nonlocal height, steps, small_steps, reason, here, here_slope
        reached = -float(intermediate_result.fun) * weight
        gain, height = reached - height, reached
        steps, here, here_slope = steps + 1, intermediate_result.x.copy(), slope
        small_steps = small_steps + 1 if gain < tol else 0
        if report(intermediate_result.x * units, height):
            reason = "stopped"
        elif small_steps >= 5 and tol > 0:
            reason = "converged"
        if reason:
            raise StopIteration

    options: dict[str, float] = {"maxiter": max_iter, "gtol": 0.0}
    if method == "L-BFGS-B":
        options |= {"ftol": 0.0, "maxls": 50, "maxfun": 50 * max_iter + 50}
    with np.errstate(all="ignore"), contextlib.suppress(_Stalled):
        minimize(
            loss, start / units, jac=True, method=method, callback=after_step, options=options,
            bounds=None if lowest is None else Bounds(lowest / units),
        )  # fmt: skip
    return reason or ("max_iter" if steps >= max_iter else "stalled")


def levenberg_marquardt(
    target: Target, start: FloatArray, max_iter: int, tol: float, report: Report
) -> Stop:
    """Newton steps on the outer-product curvature, damped as far as that proves a poor guide.

    SciPy's version needs a sum of squares, which few likelihoods are.
    """
    point = start
    value, gradient = target.value_and_gradient(point)
    damping, scale = 1e-6, np.zeros_like(start)
    for _ in range(max_iter):
        curvature = target.outer_product(point)
        # The largest scale so far, so that a unit does not leap once it saturates.
        scale = np.maximum(scale, np.sqrt(np.abs(np.diag(curvature))))
        units = np.where(scale > 0, scale, 1.0)
        bends, axes = np.linalg.eigh(curvature / np.outer(units, units))
        pull = axes.T @ (gradient / units)
        while True:
            stride = pull / (np.abs(bends) + damping)
            promised = float(stride @ (pull - 0.5 * np.abs(bends) * stride))
            trial = point + axes @ stride / units
            reached, new_gradient = target.trial(trial)
            if reached > value:
                break
            damping *= 8
            if damping > _MAX_DAMPING or promised < 1e-15 * max(abs(value), 1):
                return "stalled"
        gain = reached - value
        damping *= 0.1 if gain > 0.75 * promised else 4.0 if gain < 0.25 * promised else 0.7
        damping = max(damping, 1e-13)
        point, value, gradient = trial, reached, new_gradient
        if report(point, value):
            return "stopped"
        if max(gain, promised) < tol:
            return "converged"
    return "max_iter"


def newton_by_differences(
    target: Target, start: FloatArray, max_iter: int, tol: float, report: Report, cases: float
) -> Stop:
    """Newton steps from values alone, each along the principal axes of the curvature before it.

    So a valley that is too narrow for one round of differences is resolved by the next.
    """
    point, height, axes = start, target.height(start), np.eye(len(start))
    zero, probes, units = np.zeros(len(start)), _PROBE * axes, np.ones(len(start))

    def moved(origin: FloatArray, frame: FloatArray, step: FloatArray) -> float:
        return target.height(origin + frame @ step)

    for count in range(max_iter):
        at = partial(moved, point, axes)
        bends = np.array([differences(at, zero, n, height, cases)[1] for n in range(len(zero))])
        axes = axes * np.sqrt(cases / np.where(bends > 0, bends, cases))
        units = units if count else np.diag(axes)
        axes = axes / (np.abs(axes / units[:, None]).max(axis=0) / _LONGEST_AXIS).clip(1)
        at = partial(moved, point, axes)
        up, down = (np.array([at(sign * probe) for probe in probes]) for sign in (1, -1))
        falls = np.diag(2 * height - up - down)
        for i, j in combinations(range(len(zero)), 2):
            both = 2 * height - at(probes[i] + probes[j]) - at(-probes[i] - probes[j])
            falls[i, j] = falls[j, i] = (both - falls[i, i] - falls[j, j]) / 2
        if not np.isfinite(falls).all():
            return "stalled"
        bends, turn = np.linalg.eigh(falls / _PROBE**2)
        is_resolved, slopes = np.abs(bends) > _FAINT_BEND * cases, (up - down) @ turn / (2 * _PROBE)
        stride = np.divide(slopes, np.abs(bends), out=zero.copy(), where=is_resolved)
        stride[stride * slopes < tol] = 0.0
        axes, before = axes @ turn, height
        for share in 0.25 ** np.arange(8 * stride.any()):
            if (reached := target.height(trial := point + axes @ (share * stride))) > height:
                point, height = trial, reached
                if report(point, height):
                    return "stopped"
                break
        if height - before < tol and (is_resolved.all() or count > 1):
            return "converged"
    return "max_iter"
