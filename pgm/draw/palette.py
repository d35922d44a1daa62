"""Colours that colour-blind readers can tell apart. None carries a meaning alone."""

from typing import Any

BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
INK, GREY, SHADE, TRACK = "#222222", "#666666", "#D4D4D4", "#ECECEC"

#: Okabe and Ito's set.
SERIES = (BLUE, ORANGE, GREEN, VERMILION, "#CC79A7", "#56B4E9", "#F0E442", "#000000")
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "os^DvPX<>*h"


def colour(number: int) -> str:
    return SERIES[number % len(SERIES)]


def line_style(number: int) -> dict[str, Any]:
    return {"color": colour(number), "linestyle": _DASHES[number % len(_DASHES)]}


def marker_style(number: int) -> dict[str, Any]:
    return {"color": colour(number), "marker": _MARKERS[number % len(_MARKERS)]}
