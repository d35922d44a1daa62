"""Matplotlib helpers. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import FloatArray
from pgm.draw.palette import BLUE, GREY, INK, colour, line_style, marker_style
from pgm.errors import DataError, UnsupportedError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LEGEND = 16


def em_history(fit: Any, *, label: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """The objective after each update, from a `Fit` or from its `history`."""
    history = _array("fit", getattr(fit, "history", fit), 1)
    ax = _axes(ax)
    marker = "o" if len(history) <= 40 else ""
    (line,) = ax.plot(history, marker=marker, markersize=3.5, **line_style(len(ax.lines)))
    kind = getattr(fit, "kind", "exact")
    caveat = "" if kind == "exact" else f" ({kind})"
    ax.set(xlabel="updates", ylabel=f"log-likelihood + log prior{caveat}")
    ax.locator_params(axis="x", integer=True)
    if label is not None:
        line.set_label(_as_typed(label))
        ax.legend(frameon=False)
    return ax


def mixture_ellipses(
    means: ArrayLike,
    covariances: ArrayLike,
    *,
    data: ArrayLike | None = None,
    columns: tuple[int, int] = (0, 1),
    sds: Sequence[float] = (1, 2),
    ax: "Axes | None" = None,
) -> "Axes":
    """Contours at `sds` standard deviations of each component's marginal over two columns.

    Args:
        means: (components, dim).
        covariances: (components, dim, dim), one shared (dim, dim), diagonals (components, dim),
            or variances (components,).
        data: (rows, dim) points to draw beneath.
    """
    centres, pair = _array("means", means, 2), list(columns)
    if len(set(pair)) != 2 or not all(0 <= column < centres.shape[1] for column in pair):
        raise DataError(f"`columns` names two of the {centres.shape[1]} columns, not {columns}.")
    spreads = _full_covariances(covariances, *centres.shape)[:, pair][:, :, pair]
    ax = _axes(ax)
    if data is not None:
        _scatter(ax, _array("data", data, 2)[:, pair], s=14, color=GREY, alpha=0.6)
        _name_axes(ax, data, pair)
    angles = np.linspace(0, 2 * np.pi, 181)
    for number, (centre, spread) in enumerate(zip(centres[:, pair], spreads, strict=True)):
        variances, directions = np.linalg.eigh(spread)
        outline = directions * np.sqrt(variances.clip(0)) @ [np.cos(angles), np.sin(angles)]
        for sd in sds:
            ax.plot(*(centre[:, None] + sd * outline), **line_style(number))
        _scatter(ax, centre[None], s=60, zorder=3, **marker_style(number))
    return ax


def decision_regions(
    classifier: Any,
    data: Any,
    classes: ArrayLike | None = None,
    *,
    resolution: int = 300,
    ax: "Axes | None" = None,
) -> "Axes":
    """Where a classifier of two inputs chooses each class, around (rows, 2) `data`.

    `classifier` has `predict`, or is a function from (n, 2) points to labels. `classes` holds each
    row's true label.
    """
    points = _array("data", data, 2)
    if points.shape[1] != 2:
        raise DataError(f"Regions are drawn over 2 columns, but `data` has {points.shape[1]}.")
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    margin = np.where(high > low, 0.08 * (high - low), 0.5)
    xs, ys = np.meshgrid(*np.linspace(low - margin, high + margin, resolution).T)
    grid: Any = np.column_stack([xs.ravel(), ys.ravel()])
    if hasattr(data, "columns"):
        # An estimator that was fitted to a frame expects the same names.
        grid = type(data)(dict(zip(data.columns, grid.T, strict=True)))
    predict: Callable[[Any], Any] = getattr(classifier, "predict", classifier)
    chosen = np.asarray(predict(grid)).reshape(xs.shape)
    truth = np.empty(0) if classes is None else _matching_rows("classes", classes, len(points))
    ax = _axes(ax)
    names = dict.fromkeys([*np.unique(truth).tolist(), *np.unique(chosen).tolist()])
    handles = []
    for number, name in enumerate(names):
        region = (chosen == name).astype(float)
        if region.any():
            ax.contourf(xs, ys, region, levels=[0.5, 1.5], colors=[colour(number)], alpha=0.2)
        if region.any() and not region.all():
            ax.contour(xs, ys, region, levels=[0.5], colors=[INK], linewidths=0.7)
        own = points[np.flatnonzero(truth == name)]
        handles.append(_scatter(ax, own, s=26, zorder=3, **marker_style(number)))
    if classes is None:
        _scatter(ax, points, s=12, color=GREY, zorder=3)
    _name_axes(ax, data, [0, 1])
    _legend(ax, handles, names)
    return ax


def state_posteriors(
    marginal: ArrayLike, *, times: ArrayLike | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Stacked state probabilities over time, from (steps, states) such as `posterior["z"]`."""
    table = _array("marginal", marginal, 2)
    steps = np.arange(len(table)) if times is None else _matching_rows("times", times, len(table))
    variables = getattr(marginal, "variables", ())
    states = variables[-1].states if variables else range(table.shape[1])
    ax = _axes(ax)
    colours = [colour(state) for state in range(table.shape[1])]
    layers = ax.stackplot(steps, table.T, colors=colours, step="mid", edgecolor="white", lw=0.5)
    ax.set(ylim=(0, 1), xlabel="step" if times is None else "time", ylabel="posterior probability")
    ax.margins(x=0)
    # Listed from the top down, as the layers lie.
    _legend(ax, layers[::-1], states[::-1], variables[-1].name if variables else "state")
    return ax


def predictive_bands(
    x: ArrayLike,
    mean: Any,
    sd: ArrayLike | None = None,
    *,
    sds: Sequence[float] = (1, 2),
    data: tuple[ArrayLike, ArrayLike] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """A mean with bands of `sds` standard deviations, over the points `data = (x, y)` if given.

    `mean` may be a `RealMarginal` over steps or cases, which brings its own `sd`.
    """
    if sd is None and not hasattr(mean, "sd"):
        raise DataError("Give `sd`, the standard deviation at each `x`.")
    places = _column("x", x)
    order = np.argsort(places, kind="stable")
    spread = mean.sd if sd is None else np.full(len(places), sd) if np.ndim(sd) == 0 else sd
    centre = _matching_rows("mean", _column("mean", mean), len(places))[order]
    width = _matching_rows("sd", _column("sd", spread), len(places))[order]
    ax = _axes(ax)
    handles: list[Any] = [*ax.plot(places[order], centre, color=BLUE)]
    for at, count in enumerate(sorted(sds)):
        edges = centre - count * width, centre + count * width
        handles.append(
            ax.fill_between(places[order], *edges, color=BLUE, alpha=0.25 / (at + 1), lw=0)
        )
    if data is not None:
        ax.scatter(*data, s=9, color=INK, linewidths=0)
    _legend(ax, handles, ["mean", *(f"± {count:g} sd" for count in sorted(sds))])
    return ax


def expert_gates(x: ArrayLike, gates: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """Each expert's share along one input, from (n,) `x` and (n, experts) `gates`."""
    places = _column("x", x)
    order = np.argsort(places, kind="stable")
    shares = _matching_rows("gates", _array("gates", gates, 2), len(places))[order]
    ax = _axes(ax)
    lines = [ax.plot(places[order], s, **line_style(at))[0] for at, s in enumerate(shares.T)]
    ax.set(ylim=(-0.03, 1.03), ylabel="gate probability")
    _legend(ax, lines, range(len(lines)), "expert")
    return ax


def chain_traces(draws: Any, name: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """One line a chain, from (chains, sweeps) draws, or from a sampled posterior and a `name`."""
    values, states = (np.asarray(draws), ()) if name is None else _kept_draws(draws, name)
    chains = _array("draws", values, 2)
    ax = _axes(ax)
    # Equal states would hide one another, so each chain is shifted a little.
    shift = 0.0 if values.dtype.kind == "f" else 0.3 / len(chains)
    lines = [
        ax.plot(chain + shift * (at - (len(chains) - 1) / 2), color=colour(at), lw=0.7)[0]
        for at, chain in enumerate(chains)
    ]
    if states:
        ax.set_yticks(range(len(states)), map(_as_typed, states))
    ax.set(xlabel="sweep", ylabel=_as_typed(name or "value"))
    ax.margins(x=0)
    _legend(ax, lines, range(len(lines)), "chain")
    return ax


def _kept_draws(posterior: Any, name: str) -> tuple[Any, Sequence[str]]:
    """One variable's draws, and its states if it is discrete."""
    if getattr(posterior, "draws", None) is None:
        raise DataError("With `name`, pass a posterior from pgm.Gibbs with keep_draws=True.")
    variable = posterior.graph.variables[name]
    if name in posterior.draws:
        values = posterior.draws[name]
    else:
        plate, _, position = name.removesuffix("]").rpartition("[")
        values = posterior.draws[plate][..., int(position)]
    if values.ndim != 2 or (name not in posterior.draws and getattr(variable, "dim", 1) > 1):
        raise DataError(f"{name!r} has many values a sweep. Pass a (chains, sweeps) slice of them.")
    return values, getattr(variable, "states", ())


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError:
        raise UnsupportedError("Plots need Matplotlib: pip install 'pgm-engine[plot]'.") from None
    return plt.subplots(figsize=(6.4, 4), layout="constrained")[1]


def _scatter(ax: "Axes", points: FloatArray, **style: Any) -> Any:
    return ax.scatter(points[:, 0], points[:, 1], edgecolors="white", linewidths=0.4, **style)


def _array(name: str, values: Any, axes: int) -> FloatArray:
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise DataError(f"`{name}` must be an array of numbers.") from None
    if array.ndim != axes or not array.size:
        raise DataError(f"`{name}` needs {axes} axes and some values, not shape {array.shape}.")
    return array


def _column(name: str, values: Any) -> Any:
    array = np.asarray(values)
    if not array.ndim or array.size != len(array):
        raise DataError(f"`{name}` needs one value a row, not shape {array.shape}.")
    return array.ravel()


def _matching_rows(name: str, values: Any, rows: int) -> Any:
    array = np.atleast_1d(values)
    if len(array) != rows:
        raise DataError(f"`{name}` has {len(array)} rows, but needs {rows}.")
    return array


def _full_covariances(covariances: ArrayLike, components: int, dim: int) -> FloatArray:
    given = np.asarray(covariances, dtype=np.float64)
    if given.shape == (components, dim) == (dim, dim) and np.allclose(given, given.T):
        raise DataError(
            "`covariances` could be one shared matrix or each component's diagonal. Give shape "
            f"{(components, dim, dim)}, or {(1, dim, dim)} for a shared one."
        )
    if given.shape in ((components,), (components, dim)):
        return given.reshape(components, -1, 1) * np.eye(dim)
    if given.shape not in ((dim, dim), (1, dim, dim), (components, dim, dim)):
        raise DataError(f"`covariances` needs shape {(components, dim, dim)}, not {given.shape}.")
    return np.broadcast_to(given, (components, dim, dim))


def _as_typed(name: object) -> str:
    """Matplotlib would set text between dollar signs as mathematics."""
    return str(name).replace("$", r"\$")


def _name_axes(ax: "Axes", data: Any, pair: list[int]) -> None:
    if hasattr(data, "columns"):
        ax.set(xlabel=_as_typed(data.columns[pair[0]]), ylabel=_as_typed(data.columns[pair[1]]))


def _legend(ax: "Axes", handles: Sequence[Any], names: Iterable[object], title: str = "") -> None:
    """A legend beside the axes, where it covers nothing."""
    if len(handles) > _MAX_LEGEND:
        return
    beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    legend = ax.legend(handles, ["-"] * len(handles), title=_as_typed(title), **beside)
    # Set afterwards, since a legend leaves out a name that starts with an underscore.
    for label, name in zip(legend.get_texts(), names, strict=True):
        label.set_text(_as_typed(name))
