"""The worked examples run, and the manual's indexes name what exists."""

import importlib
import re
import runpy
from functools import reduce
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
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
    sources = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("tests/**/test_*.py"))
    for concept, functions, tests in rows:
        names = re.findall(r"`(pgm[\w.]*)", functions)
        cases = re.findall(r"`(\w+)(?:\[(\w+)\])?`", tests)
        assert names and cases, concept
        for name in names:
            resolve(name)
        for test, example in cases:
            assert f"def {test}(" in sources, f"{concept}: there is no {test}"
            assert not example or DOCS / "examples" / f"{example}.py" in EXAMPLES


def test_each_recipe_learns():
    recipes = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page("models/recipes.md"), re.S)), recipes)
    rng = np.random.default_rng(0)
    cause = rng.normal(size=(60, 1))
    frame = {
        "y": cause + rng.normal(size=(60, 3)),
        "item": (cause + rng.normal(size=(60, 4)) > 0).astype(int),
        "label": (cause[:, 0] + rng.normal(size=60) > 0).astype(int),
        "u": cause[:, 0],
        "score": np.arange(60) % 6 + cause[:, 0],
    }
    sizes = {"school": 6, "case": 20, "rater": 3, "document": 5, "word": 8}
    frame |= {name: np.arange(60) % size for name, size in sizes.items()}
    graphs = {name: graph for name, graph in recipes.items() if isinstance(graph, pgm.Graph)}
    assert len(graphs) == page("models/recipes.md").count("Graph(")
    for name, graph in graphs.items():
        history = pgm.em(graph, frame, n_init=1, max_iter=2, tol=0, rng=0).history
        assert np.isfinite(history[-1]) and history[-1] > history[0] - 1e-8, name
