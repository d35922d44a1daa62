"""How a variable is drawn: its shape, its shading, and its posterior as bars."""

from typing import Any

import numpy as np

from pgm.draw.dot import Markup, lines, text, wrapped
from pgm.draw.palette import BLUE, INK, SHADE, TRACK
from pgm.graph.variables import Discrete, Input, Variable
from pgm.infer.marginal import RealMarginal

_MAX_ROWS = 8
_BAR_POINTS = 60


def plain_node(name: str, variable: Variable, observed: bool, cut: bool) -> dict[str, object]:
    """A rounded box if discrete, an ellipse if numeric, and a sharp box for an input."""
    shape = "box" if isinstance(variable, Discrete | Input) else "ellipse"
    return {
        "label": wrapped(name),
        "shape": shape,
        "style": _style(isinstance(variable, Discrete), cut),
        "fillcolor": SHADE if observed or isinstance(variable, Input) else "white",
        "width": 0.5,
        "height": 0.4,
    }


def belief_node(name: str, belief: Any, observed: bool, cut: bool) -> dict[str, object]:
    """A box with a bar for each state, or with the mean and standard deviation."""
    rows = _moments(belief) if isinstance(belief, RealMarginal) else _bars(belief, observed)
    title = f'<tr><td colspan="3"><b>{wrapped(name)}</b></td></tr>'
    table = f'<table border="0" cellspacing="0" cellpadding="2">{title}{"".join(rows)}</table>'
    return {
        "label": Markup(table),
        "shape": "box",
        "style": _style(True, cut),
        "fillcolor": SHADE if observed else "white",
        "fontsize": 11,
        "margin": 0.06,
    }


def _style(rounded: bool, cut: bool) -> str:
    return ",".join(["filled", *["rounded"] * rounded, *["dashed"] * cut])


def _moments(belief: RealMarginal) -> list[str]:
    entries = [
        f"{mean:.4g} ± {sd:.3g}" if sd else f"{mean:.6g}"
        for mean, sd in zip(belief.mean, belief.sd, strict=True)
    ]
    if len(entries) > _MAX_ROWS:
        entries[_MAX_ROWS - 1 :] = [f"{len(entries) - _MAX_ROWS + 1} more"]
    return [f'<tr><td colspan="3">{lines(entries)}</td></tr>']


def _bars(marginal: Any, observed: bool) -> list[str]:
    probabilities, states = np.asarray(marginal), marginal.states
    rows = list(zip(states, probabilities.tolist(), strict=True))
    if len(rows) > _MAX_ROWS:
        likeliest, rest = np.split(np.argsort(-probabilities, kind="stable"), [_MAX_ROWS - 1])
        rows = [rows[state] for state in sorted(likeliest)]
        rows.append((f"({len(rest)} others)", probabilities[rest].sum()))
    return [
        f'<tr><td align="left" balign="left">{wrapped(state)}</td>'
        f"<td>{_bar(p, INK if observed else BLUE)}</td>"
        f'<td align="right">{text(_percent(p))}</td></tr>'
        for state, p in rows
    ]


def _bar(probability: float, colour: str) -> str:
    length = round(probability * _BAR_POINTS)
    cells = "".join(
        f'<td width="{width}" height="9" fixedsize="true" bgcolor="{fill}"></td>'
        for width, fill in ((length, colour), (_BAR_POINTS - length, TRACK))
        if width
    )
    size = f'width="{_BAR_POINTS}" height="9" fixedsize="true"'
    return f'<table border="0" cellspacing="0" cellpadding="0" {size}><tr>{cells}</tr></table>'


def _percent(probability: float) -> str:
    """Rounding never makes the unlikely look impossible, or the likely look certain."""
    if probability == 0 or probability >= 1 - 1e-15:
        return f"{probability:.0%}"
    if probability < 0.0005:
        return "<0.1%"
    return ">99.9%" if probability >= 0.9995 else f"{probability:.1%}"
