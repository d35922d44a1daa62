"""Other libraries read our files, and their objects convert with the same distribution."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings

import pgm
import pgm_models
from formats_support import awkward_networks, joint, quietly


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("peers")


def agrum_joint(network):
    gum = pytest.importorskip("pyagrum")
    variables = [network.variable(node) for node in sorted(network.nodes())]
    values = []
    for states in itertools.product(*(range(v.domainSize()) for v in variables)):
        instantiation = gum.Instantiation()
        for variable, state in zip(variables, states, strict=True):
            instantiation.add(variable)
            instantiation.chgVal(variable, state)
        values.append(network.jointProbability(instantiation))
    return np.reshape(values, [variable.domainSize() for variable in variables])


def pgmpy_joint(network):
    tables = (
        [cpd.to_factor() for cpd in network.cpds] if hasattr(network, "cpds") else network.factors
    )
    product = tables[0]
    for table in tables[1:]:
        product = product * table
    return product.values.transpose([product.variables.index(node) for node in network.nodes()])


@pytest.mark.parametrize("extension", ["bif", "net", "bifxml"])
@given(model=awkward_networks(min_states=2))
def test_pyagrum_reads_our_files(folder, extension, model):
    gum = pytest.importorskip("pyagrum")
    path = folder / f"m.{extension}"
    quietly(pgm.write, model, path)
    # aGrUM parses numbers as float32.
    np.testing.assert_allclose(agrum_joint(gum.loadBN(str(path))), joint(model), atol=1e-6)


@functools.cache
def pgmpy_reader(format):
    """Its grammars do not depend on the file and take a second to build, so they are kept."""
    reader = getattr(pytest.importorskip("pgmpy.readwrite"), f"{format}Reader")

    def kept(name):
        return staticmethod(functools.cache(lambda: getattr(reader, name)(None)))

    names = [name for name in vars(reader) if name.endswith("_grammar")]
    return type("Reader", (reader,), {name: kept(name) for name in names})


@pytest.mark.parametrize("format", ["BIF", "NET", "XMLBIF"])
@settings(max_examples=4)
@given(model=awkward_networks())
def test_pgmpy_reads_our_files(folder, format, model):
    reader = pgmpy_reader(format)
    quietly(pgm.write, model, folder / "m", format)
    np.testing.assert_allclose(pgmpy_joint(reader(str(folder / "m")).get_model()), joint(model))


@pytest.mark.parametrize("extension", ["bif", "net", "bifxml"])
def test_we_read_pyagrums_files(tmp_path, extension):
    gum = pytest.importorskip("pyagrum")
    gum.initRandom(1)
    network = gum.fastBN("a{x|y}->b[1,3]<-c[4]")
    gum.saveBN(network, str(tmp_path / f"m.{extension}"))
    found = joint(pgm.read(tmp_path / f"m.{extension}"))
    np.testing.assert_allclose(found, agrum_joint(network), atol=1e-5)


@pytest.mark.parametrize(
    ("library", "their_joint"), [("pyagrum", agrum_joint), ("pgmpy", pgmpy_joint)]
)
@given(model=awkward_networks().filter(lambda model: r"\x00" not in repr(model.variables)))
def test_bayesian_networks_convert_both_ways(library, their_joint, model):
    pytest.importorskip(library)
    theirs = getattr(pgm.formats, f"to_{library}")(model)
    np.testing.assert_allclose(their_joint(theirs), joint(model))
    back = getattr(pgm.formats, f"from_{library}")(theirs)
    assert list(back.variables) == list(model.variables)
    np.testing.assert_allclose(joint(back), joint(model))


@pytest.mark.parametrize("library", ["pyagrum", "pgmpy"])
@given(model=pgm.strategies.markov_networks(extreme=False))
def test_markov_networks_convert_both_ways(library, model):
    pytest.importorskip(library)
    theirs = getattr(pgm.formats, f"to_{library}")(model)
    np.testing.assert_allclose(joint(getattr(pgm.formats, f"from_{library}")(theirs)), joint(model))


def test_a_markov_random_field_of_pyagrums_keeps_its_marginals():
    gum = pytest.importorskip("pyagrum")
    gum.initRandom(1)
    field = gum.fastMRF("b[3]--a--c[4];d--c")
    theirs = gum.ShaferShenoyMRFInference(field)
    ours = pgm.verify.Enumeration(pgm.formats.from_pyagrum(field)).query({})
    for name in "abcd":
        np.testing.assert_allclose(ours[name], theirs.posterior(name).toarray())


STRUCTURES = ["full", "diag", "spherical", "tied"]
POINTS = np.random.default_rng(0).normal(size=(90, 2)) + np.repeat([0, 3, 6], 30)[:, None]


@pytest.mark.parametrize("structure", STRUCTURES)
def test_from_sklearn(structure):
    from sklearn.mixture import GaussianMixture

    mixture = GaussianMixture(3, covariance_type=structure, random_state=0).fit(POINTS)
    ours = pgm.verify.Enumeration(pgm_models.from_sklearn(mixture)).query_cases({"y": POINTS[::9]})
    np.testing.assert_allclose(ours.log_evidence, mixture.score_samples(POINTS[::9]))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *(("GaussianHMM", {"covariance_type": structure}) for structure in STRUCTURES),
        *(("GMMHMM", {"covariance_type": structure, "n_mix": 3}) for structure in STRUCTURES),
        ("CategoricalHMM", {}),
        ("PoissonHMM", {}),
    ],
)
def test_from_hmmlearn(kind, options):
    counts = np.abs(POINTS).astype(int)
    data = {"CategoricalHMM": counts[:, :1], "PoissonHMM": counts}.get(kind, POINTS)
    hmm = getattr(pytest.importorskip("hmmlearn.hmm"), kind)(2, n_iter=2, random_state=0, **options)
    model, steps = pgm_models.from_hmmlearn(hmm.fit(data)), data[::30]
    frame = {"y": steps[:, 0] if kind == "CategoricalHMM" else steps}
    ours = pgm.verify.Enumeration(model).query_sequence(frame).log_evidence
    assert ours == pytest.approx(hmm.score(steps), abs=1e-9)


def test_other_objects_are_refused():
    from sklearn.mixture import GaussianMixture

    with pytest.raises(pgm.ModelError, match="Fit it first"):
        pgm_models.from_sklearn(GaussianMixture())
    for convert in (pgm_models.from_hmmlearn, pgm.formats.from_pgmpy, pgm.formats.from_pyagrum):
        with pytest.raises(pgm.ModelError, match="cannot be converted"):
            convert(GaussianMixture())


@pytest.mark.parametrize("peer", ["pgmpy", "pyagrum"])
def test_a_graph_with_values_converts_and_a_path_is_refused(peer):
    pytest.importorskip(peer)
    there, back = (getattr(pgm.formats, f"{way}_{peer}") for way in ("to", "from"))
    model = pgm.read("asia")
    assert pgm.verify.equivalent(model, back(there(model.to_graph())))
    with pytest.raises(pgm.ModelError, match="str cannot be converted"):
        there("asia")
