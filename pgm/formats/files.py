"""Reading and writing a model in any format."""

import contextlib
import gzip
import importlib
import os
import re
from pathlib import Path
from types import ModuleType

from pgm.atomic import atomic_write
from pgm.display import format_bytes
from pgm.errors import FormatError, nearest_names
from pgm.formats import limits, unread
from pgm.formats.networks.examples import EXAMPLES, example
from pgm.formats.source import FilePath, load, path_text
from pgm.graph.graph import Graph
from pgm.graph.model import Model

#: Each format's module has `parse(source)` and `lines(model)`, and is imported when first used.
_MODULES = {
    "bif": "networks.bif",
    "uai": "networks.uai.network",
    "net": "networks.hugin",
    "xmlbif": "networks.xml.xmlbif",
    "xdsl": "networks.xml.xdsl",
    "pgm": "saved.document",
}
_ALIASES = {"hugin": "net", "xml": "xmlbif", "bifxml": "xmlbif", "json": "pgm"}

#: The values of `format=`, which are also the formats' usual extensions.
FORMATS = tuple(_MODULES)

#: Blanks, every format's comments, and XML's header and DTD.
_PREAMBLE = re.compile(
    r"(?:\s++|(?://|[%#])[^\n]*+|/\*.*?(?:\*/|\Z)|<!--.*?(?:-->|\Z)|<[?!][^<>]*+>?|\]\s*+>)*+",
    re.DOTALL,
)
_OPENINGS = {
    "bif": r"(?:network|variable)\b[^\n{]*+\s*+\{|probability\s*+\(",
    "uai": r"(?:MARKOV|BAYES)\s++[0-9#]",
    "net": r"net\s*+[{%]|(?:class|(?:discrete\s++|continuous\s++)?node)\s++\w++\s*+\{",
    "xmlbif": r"<BIF\b",
    "xdsl": r"<smile\b",
    "pgm": r'\{\s*+"',
}


def read(path: FilePath, format: str | None = None) -> Model:
    """The model in a file, plain or gzipped, or the built-in example of that name.

    Args:
        path: A file. A name such as "asia" means the example only if there is no such file.
        format: One of `pgm.formats.FORMATS`. By default the file's opening words decide, if they
            are unmistakable, and otherwise its extension.

    Returns:
        A `Model`, or a `Graph` if one was saved, or if the file has arcs and no numbers.

    Raises:
        FormatError: With the file, the line and a remedy.
    """
    path = path_text(path)
    if path in EXAMPLES and not os.path.isfile(path):
        return example(path)
    source = load(path)
    if not source.text or source.text.isspace():
        raise source.error(0, "The file is empty. Check that it was saved or copied whole.")
    format = format or _format_of_text(source.text) or _format_of_name(path)
    if format is None:
        raise source.error(
            0,
            "Neither the name nor the content shows a model's format. Give the file one of the "
            f"extensions {', '.join(FORMATS)}; if it is in another format, save it as BIF.",
        )
    model: Model = _module(format).parse(source)
    return model


def write(model: Model | Graph, path: FilePath, format: str | None = None) -> None:
    """Write a model, gzipped if the name ends in `.gz`. A failure leaves any old file whole.

    Args:
        model: Only the "pgm" format holds a graph with unset parameters.
        path: The file to create or replace.
        format: One of `pgm.formats.FORMATS`. By default the extension decides.

    Raises:
        FormatError: If the format cannot hold the model's distribution.
    """
    if not isinstance(model, Model | Graph):
        raise FormatError(
            f"pgm.write takes a Model or Graph and then a path, not a {type(model).__name__}. "
            "A fit keeps its model in `.model`, and an estimator in `.model_`."
        )
    path = path_text(path)
    format = format or format_to_write(path)
    module = _module(format)
    graph, is_own = model.graph if isinstance(model, Model) else model, _known(format) == "pgm"
    if isinstance(model, Graph) and not is_own:
        model = Model(model)
    with atomic_write(path) as file, contextlib.ExitStack() as stack:
        emit = file.write
        if path.lower().endswith(".gz"):
            emit = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0)).write
        content = "\n".join([*module.lines(model), ""]).encode()
        if len(content) > limits.MAX_FILE_BYTES:
            raise FormatError(
                f"{path} would pass {format_bytes(limits.MAX_FILE_BYTES)}, the limit "
                "for reading it back. Use the .pgm format, or tie or shrink the largest tables."
            )
        unread.warn_of_losses(graph, path, keeps_options=is_own)
        emit(content)


def format_to_write(path: str) -> str:
    """The format that a file of this name gets."""
    format = _format_of_name(path)
    if format is None:
        raise FormatError(
            f"The name {path} shows no format. End it in one of "
            f"{', '.join(f'.{name}' for name in FORMATS)}."
        )
    return format


def _known(format: str) -> str | None:
    name = str(format).lower().removeprefix(".")
    return name if name in _MODULES else _ALIASES.get(name)


def _module(format: str) -> ModuleType:
    name = _known(format)
    if name is None:
        raise FormatError(f"There is no format {format!r}. {nearest_names(str(format), FORMATS)}")
    return importlib.import_module(f"pgm.formats.{_MODULES[name]}")


def _format_of_name(path: str) -> str | None:
    return _known(Path(path.lower().removesuffix(".gz")).suffix)


def _format_of_text(text: str) -> str | None:
    """Tools save XMLBIF as .bif and XDSL as .xml, so a clear opening outranks the name."""
    preamble = _PREAMBLE.match(text)
    assert preamble
    opening = text[preamble.end() : preamble.end() + 2000]
    matches = (name for name, words in _OPENINGS.items() if re.match(words, opening, re.IGNORECASE))
    return next(matches, None)
