"""The worked examples run, and the manual's indexes name what exists."""

import importlib
import re
import runpy
from functools import reduce
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import pgm
import pgm_models

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
EXAMPLES = sorted((DOCS / "examples").glob("*.py"))


def page(name):
    return (DOCS / name).read_text(encoding="utf-8")


def resolve(dotted):
    package, *parts = dotted.split(".")
    return reduce(getattr, parts, importlib.import_module(package))


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.stem)
def test_example(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    runpy.run_path(str(script), run_name="__main__")
    plt.close("all")


def test_the_index_includes_every_example():
    included = re.findall(r'--8<-- "examples/(.*)"', page("examples/index.md"))
    assert sorted(included) == [script.name for script in EXAMPLES]


def test_the_gallery_draws_every_template():
    drawn = set(runpy.run_path(str(DOCS / "draw_images.py"))["templates"]())
    public = {name: getattr(pgm_models, name) for name in pgm_models.__all__}
    templates = {
        name
        for name, value in public.items()
        if getattr(value, "__annotations__", {}).get("return") is pgm.Graph
    }
    shown = set(re.findall(r"images/gallery/(\w+)\.svg", page("models/gallery.md")))
    assert templates == drawn == shown


def test_each_concept_names_a_function_and_a_test_that_exist():
    text = page("reference/concepts.md")
    rows = re.findall(r"^\| (?!Concept|---)(.*?) \| (.*?) \| (.*?) \|$", text, re.M)
    assert rows
    for concept, functions, tests in rows:
        names = re.findall(r"`(pgm[\w.]*)", functions)
        cases = re.findall(r"`([\w/]+\.py)` `(\w+)(?:\[(\w+)\])?`", tests)
        assert names and cases, concept
        for name in names:
            resolve(name)
        for file, test, example in cases:
            source = (ROOT / "tests" / file).read_text(encoding="utf-8")
            assert f"def {test}(" in source, f"{concept}: {file} has no {test}"
            assert not example or DOCS / "examples" / f"{example}.py" in EXAMPLES
