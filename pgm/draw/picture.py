"""A picture as DOT source, and its rendering by Graphviz."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from html import escape
from pathlib import Path

from pgm.atomic import atomic_write
from pgm.errors import FormatError, UnsupportedError, visible

_FORMATS = ("dot", "gv", "svg", "png", "pdf")
_PNG_DOTS_PER_INCH = 144
_NO_GRAPHVIZ = (
    "SVG, PNG and PDF need the Graphviz program `dot`, which is not on the PATH. Install it with "
    "`apt install graphviz`, `brew install graphviz`, `winget install graphviz` or "
    "`conda install graphviz`. DOT itself needs nothing."
)


@dataclass(frozen=True, repr=False)
class Picture:
    """A drawing. `dot` is its source, and a notebook shows it as an image."""

    dot: str

    def render(self, format: str) -> bytes:
        """The bytes of a "dot", "svg", "png" or "pdf" file."""
        if format not in _FORMATS:
            raise FormatError(f"Cannot draw as {format!r}. Choose from {', '.join(_FORMATS)}.")
        if format in ("dot", "gv"):
            return self.dot.encode()
        program = shutil.which("dot")
        if program is None:
            raise UnsupportedError(_NO_GRAPHVIZ)
        resolution = [f"-Gdpi={_PNG_DOTS_PER_INCH}"] if format == "png" else []
        result = subprocess.run(
            [program, f"-T{format}", *resolution], input=self.dot.encode(), capture_output=True
        )
        if result.returncode:
            raise UnsupportedError(
                f"Graphviz could not draw this: {result.stderr.decode(errors='replace').strip()} "
                "Draw fewer nodes, or save it as DOT."
            )
        return result.stdout

    def svg(self) -> str:
        return self.render("svg").decode()

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write a file, by default in the format that its name ends in."""
        content = self.render(format or Path(path).suffix.removeprefix(".").lower())
        with atomic_write(path) as stream:
            stream.write(content)

    def __repr__(self) -> str:
        return visible(self.dot, keep="\n\t")

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        try:
            return {"image/svg+xml": self.svg()}
        except UnsupportedError as error:
            return {"text/html": f"<p>{escape(str(error))}</p><pre>{escape(self.dot)}</pre>"}
