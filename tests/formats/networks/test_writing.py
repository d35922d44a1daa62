"""What is written reads back as the same model, or is refused by name."""

import os

import numpy as np
import pytest
from hypothesis import given

import pgm
from formats_support import (
    NETWORK_FORMATS,
    awkward_networks,
    copied,
    hybrid_model,
    intricate_model,
    joint,
)
from pgm.atomic import atomic_write


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("written")


@pytest.mark.parametrize("extension", [*NETWORK_FORMATS, "pgm", "json.gz"])
@given(model=awkward_networks())
def test_names_labels_positions_and_bits_survive(folder, extension, model):
    copy = copied(model, folder / f"m.{extension}")
    assert list(copy.variables) == list(model.variables)
    assert copy.graph.labels == model.graph.labels
    placed = model.variables.names if extension == "xdsl" else model.graph.positions
    assert set(copy.graph.positions) == set(placed)
    assert copy.graph.positions.items() >= model.graph.positions.items()
    assert copy.graph.name == model.graph.name
    assert all(np.array_equal(copy.parameters[key], v) for key, v in model.parameters.items())
    assert pgm.verify.equivalent(model, copy)


@given(model=awkward_networks() | pgm.strategies.markov_networks())
def test_uai_keeps_the_distribution_by_position(folder, model):
    copy = copied(model, folder / "m.uai")
    names = {variable.name: str(number) for number, variable in enumerate(model.variables)}
    states = {v.name: {s: str(n) for n, s in enumerate(v.states)} for v in model.variables}
    np.testing.assert_allclose(joint(copy), joint(model), rtol=1e-12)
    assert pgm.verify.equivalent(model, copy, names=names, states=states)


def structured_model():
    causes = pgm.Plate(pgm.Discrete("cause", 2), 2)
    gate, out = pgm.Discrete("gate", 3), pgm.Discrete("out", 2)
    table = pgm.Table([[0.1, 0.9], [0.4, 0.6]])
    factors = [
        pgm.conditional(causes, pgm.Table([[0.3, 0.7], [0.6, 0.4]])),
        pgm.conditional(gate, pgm.Softmax([0.5, -1], [[1.0], [2.0]]), inputs=[causes[0]]),
        pgm.conditional(out, table, switch=[causes[1]], when={gate: "1"}),
        pgm.conditional(
            out, pgm.NoisyOr([0.5, 0.2], 0.1), inputs=list(causes), when={gate: ["0", "2"]}
        ),
    ]
    return pgm.Model(pgm.Graph(factors))


@pytest.mark.parametrize("extension", [*NETWORK_FORMATS, "uai"])
def test_plates_branches_and_other_families_become_tables(tmp_path, extension):
    model = structured_model()
    np.testing.assert_allclose(joint(copied(model, tmp_path / f"m.{extension}")), joint(model))


def test_uai_holds_branches_beside_potentials(tmp_path):
    network = structured_model()
    weights = pgm.potential([network.variables["out"]], [2.0, 5.0])
    model = pgm.Model(pgm.Graph([network.graph, weights, pgm.potential([], 3.0)]))
    np.testing.assert_allclose(joint(copied(model, tmp_path / "m.uai")), joint(model))


def test_net_holds_conditional_gaussians(tmp_path):
    model = hybrid_model()
    copy = copied(model, tmp_path / "m.net")
    for a, b in [("u", "p"), ("u", "r"), ("v", "q")]:
        case = {"a": a, "b": b, "x 1": 0.3, "y": -1.0, "w": 2.0}
        ours, theirs = (pgm.verify.Enumeration(m).log_evidence(case) for m in (model, copy))
        assert ours == pytest.approx(theirs, abs=1e-12)


@pytest.mark.parametrize("extension", NETWORK_FORMATS)
def test_what_a_format_cannot_hold_is_refused_and_the_old_file_kept(tmp_path, extension):
    a, n = pgm.Discrete("a", 2), pgm.Count("n")
    refused = {
        r"f\(a\) is an undirected": pgm.Graph([pgm.potential([a], [1, 2])]),
        "'a' has no conditional": pgm.Graph([], variables=[a]),
        "'n' is not discrete": pgm.Graph([pgm.conditional(n, pgm.Poisson(1.0))]),
        "slice": intricate_model(),
    }
    path = tmp_path / f"m.{extension}"
    path.write_text("old")
    for message, model in refused.items():
        with pytest.raises(pgm.FormatError, match=message):
            pgm.write(model, path)
    assert path.read_text() == "old"
    assert os.listdir(tmp_path) == [path.name]


def test_changed_names_are_reported_and_later_edits_respected(tmp_path):
    age = pgm.Discrete("age group", ["<18", "adult"])
    model, path = pgm.Graph([pgm.conditional(age, pgm.Table([0.2, 0.8]))]), tmp_path / "m.bif"
    with pytest.warns(pgm.PgmWarning, match="'age group' as age_group, '<18' as lt_18"):
        pgm.write(model, path)
    path.write_text(path.read_text().replace("lt_18", "minor"))
    assert pgm.read(path).variables[0] == pgm.Discrete("age group", ["minor", "adult"])
    with pytest.warns(pgm.PgmWarning, match="UAI holds no names"):
        pgm.write(model, tmp_path / "m.uai")


def test_the_format_comes_from_the_argument_or_the_name(tmp_path):
    pgm.write(pgm.read("asia"), tmp_path / "m.txt", format="net")
    assert (tmp_path / "m.txt").read_text().startswith("net")
    with pytest.raises(pgm.FormatError, match="shows no format"):
        pgm.write(pgm.read("asia"), tmp_path / "m.txt")
    with pytest.raises(pgm.FormatError, match="Cannot write"):
        pgm.write(pgm.read("asia"), tmp_path / "missing" / "m.bif")


def test_an_interrupted_write_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "m"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["m"]


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_a_write_follows_links_and_keeps_permissions(tmp_path):
    path, link = tmp_path / "m", tmp_path / "link"
    path.touch(mode=0o600)
    link.symlink_to(path)
    with atomic_write(link) as stream:
        stream.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)
    assert link.is_symlink()
