"""Grouped data, against sums over every assignment and against dense covariances."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal, norm

import pgm
from cli_support import command
from pgm import Discrete, LinearGaussian, Real, Table, conditional

SCHOOLS = pd.DataFrame(
    {
        "school": ["b", "a", "b", "a", "c", "b", "a"],
        "pupil": [1, 1, 2, 1, 1, 1, 2],
        "rater": ["x", "y", "y", "x", "x", "y", "y"],
        "y": [0.3, -1.0, 2.0, 0.1, np.nan, 1.1, -0.4],
    }
)


def same(*columns):
    return np.all([SCHOOLS[c].to_numpy()[:, None] == SCHOOLS[c].to_numpy() for c in columns], 0)


def nested_and_crossed():
    mu, s, r = Real("mu", per=[]), Real("s", per="school"), Real("r", per="rater")
    p, y = Real("p", per=["school", "pupil"]), Real("y")
    ones = pgm.Parameter([[1.0, 1.0]], frozen=True)
    factors = [
        conditional(y, LinearGaussian(0.2, ones, 0.5), inputs=[p, r]),
        conditional(p, LinearGaussian(0, 1, 0.7), inputs=[s]),
        conditional(s, LinearGaussian(0, 1, 1.3), inputs=[mu]),
        conditional(r, LinearGaussian(0, None, 0.4)),
        conditional(mu, LinearGaussian(1, None, 2.0)),
    ]
    return pgm.Model(pgm.Graph(factors))


def test_nested_and_crossed_effects_have_the_dense_posterior():
    of_school, seen = 2.0 + 1.3 * same("school"), SCHOOLS.y.notna().to_numpy()
    total = of_school + 0.7 * same("school", "pupil") + 0.4 * same("rater") + 0.5 * np.eye(7)
    known, gaps = total[seen][:, seen], SCHOOLS.y[seen].to_numpy() - 1.2
    post = pgm.JunctionTree(nested_and_crossed()).query_cases(SCHOOLS)
    assert post.log_evidence == pytest.approx([multivariate_normal(cov=known).logpdf(gaps)])
    for name, prior, mean in (("s", of_school, 1.0), ("y", total, 1.2)):
        gain = np.linalg.solve(known, prior[seen]).T
        assert post[name].mean[:, 0] == pytest.approx(mean + gain @ gaps)
        assert post[name].variance[:, 0] == pytest.approx(np.diag(prior - gain @ prior[seen]))
    assert list(post.by_group("s")) == ["a", "b", "c"]
    assert post.by_group("s")["c"].mean == post["s"].mean[4]
    assert post.by_group("s").to_pandas().loc["c", "mean"] == post["s"].mean[4]
    assert post.by_group("p")["b", 2].mean == post["p"].mean[2]
    assert post.by_group("mu").stacked.mean.shape == (1, 1)
    with pytest.raises(pgm.UnknownNameError, match="'s' has no group 'd'"):
        post.by_group("s")["d"]


def mixture():
    kind, z, y = Discrete("kind", 2, per="school"), Discrete("z", 2), Real("y")
    factors = [
        conditional(kind, Table([0.3, 0.7])),
        conditional(z, Table([[0.9, 0.1], [0.2, 0.8]]), switch=[kind]),
        conditional(y, LinearGaussian([[-1.0], [1.0]], covariance=0.6), switch=[z]),
    ]
    return pgm.Model(pgm.Graph(factors))


def test_a_class_for_each_group_is_a_constant_of_a_sequence():
    model, frame = mixture(), SCHOOLS.assign(kind=[None, None, None, "1", None, None, None])
    likelihoods = np.nan_to_num(norm([-1, 1], 0.6**0.5).pdf(frame.y.to_numpy()[:, None]), nan=1)
    rows = pd.DataFrame(likelihoods @ np.array([[0.9, 0.1], [0.2, 0.8]]).T)
    joint = rows.groupby(frame.school).prod().to_numpy() * [[0, 0.7], [0.3, 0.7], [0.3, 0.7]]
    post = pgm.JunctionTree(model).query_cases(frame)
    assert post.log_evidence.sum() == pytest.approx(np.log(joint.sum(axis=1)).sum())
    assert np.allclose(post.by_group("kind").stacked, joint / joint.sum(axis=1, keepdims=True))
    assert post["y"].mean[4, 0] == pytest.approx(0.3 * -0.8 + 0.7 * 0.6)

    source = repr(model).replace("per=['school']", "constant=True")
    timed, options = eval(source), {"max_iter": 3, "tol": 0}
    ours = pgm.em(model, frame, **options)
    theirs = pgm.em(timed, frame.sort_values("school"), lengths="school", **options)
    assert ours.history == pytest.approx(theirs.history)


EDGES = {"from": [0, 0, 1, 2, 1], "to": [1, 2, 2, 3, 3], "edge": [1, 0, 1, 1, 0]}
LINKS = np.array([[0.9, 0.2], [0.3, 0.6]])


def blocks():
    z, edge = Discrete("z", 2, per="from"), Discrete("edge", 2)
    links = Table(np.stack([1 - LINKS, LINKS], axis=-1))
    factors = [conditional(z, Table([0.4, 0.6])), conditional(edge, links, switch=[z, z.at("to")])]
    return pgm.Model(pgm.Graph(factors))


def test_one_variable_at_both_ends_of_an_edge(tmp_path):
    states = np.array([*itertools.product(range(2), repeat=4)])
    chances = LINKS[states[:, EDGES["from"]], states[:, EDGES["to"]]]
    joint = np.where(EDGES["edge"], chances, 1 - chances).prod(1)
    joint *= np.array([0.4, 0.6])[states].prod(1)
    pgm.write(blocks(), tmp_path / "blocks.pgm")
    wanted = joint @ states / joint.sum()
    copies = pgm.read(tmp_path / "blocks.pgm"), eval(repr(blocks()))
    for model in (*copies, pickle.loads(pickle.dumps(blocks()))):
        post = pgm.JunctionTree(model).query_cases(EDGES)
        assert post.log_evidence[0] == pytest.approx(np.log(joint.sum()))
        assert post.by_group("z").stacked[:, 1] == pytest.approx(wanted)
    best = pgm.JunctionTree(model).most_probable_sequence(EDGES)
    assert best.log_probability == pytest.approx(np.log(joint.max()))
    drawn = pgm.Gibbs(model, rng=0).query_cases(EDGES, sweeps=2000)
    assert drawn.by_group("z").stacked[:, 1] == pytest.approx(wanted, abs=0.03)
    assert not drawn.exact
    assert pgm.MeanField(model).query_cases(EDGES).lower_bound[0] < np.log(joint.sum())
    fit = pgm.em(model, EDGES, e_step=pgm.MeanField.e_step(), max_iter=3, tol=0)
    assert fit.history[0] < fit.history[-1] <= fit.log_likelihood + 1e-9


def test_potentials_and_plates_in_groups():
    s, x = pgm.Plate(Discrete("s", 2, per="school"), 2), Discrete("x", 2)
    own, pair = np.array([[1.0, 2], [3, 1]]), np.array([[[2.0, 1], [1, 3]], [[1, 5], [2, 1]]])
    model = pgm.Model(pgm.Graph([pgm.potential([s[0], s[1]], own), pgm.potential([s, x], pair)]))
    frame = {"school": ["a", "b", "a"], "x": [0, 1, 1]}
    rows = own[..., None] ** 0 * pair[0][:, None] * pair[1]
    clamped = (own * rows[..., 0] * rows[..., 1]).sum() * (own * rows[..., 1]).sum()
    free = (own * rows.sum(-1) ** 2).sum() * (own * rows.sum(-1)).sum()
    assert pgm.JunctionTree(model).log_likelihoods(frame) == pytest.approx([np.log(clamped / free)])
    check_gradient(model, frame)


def check_gradient(model, frame):
    objective = pgm.learn.Objective(model, frame)
    at, value = objective.vector, objective.value
    slopes = [(value(at + step) - value(at - step)) / 2e-6 for step in 1e-6 * np.eye(len(at))]
    assert objective.gradient(at) == pytest.approx(slopes, abs=1e-6)


@pytest.mark.parametrize("model", [nested_and_crossed, mixture])
def test_gradients(model):
    check_gradient(model(), SCHOOLS)


def test_samples_share_a_value_within_each_group():
    rng = np.random.default_rng(0)
    frame = {"school": rng.integers(2000, size=6000), "pupil": rng.integers(2, size=6000)}
    drawn = pd.DataFrame(pgm.sample(nested_and_crossed(), given={**frame, "rater": [0] * 6000}))
    assert (drawn.school == frame["school"]).all()
    assert drawn.groupby("school").s.nunique().max() == drawn.mu.nunique() == 1
    assert drawn.groupby("school").s.first().var() == pytest.approx(1.3, rel=0.2)
    assert (drawn.p - drawn.s).var() == pytest.approx(0.7, rel=0.2)
    assert (drawn.y - drawn.p).var() == pytest.approx(0.5, rel=0.2)


def test_chunks_hold_whole_groups():
    frame = SCHOOLS.assign(z=[None, 0, None, 1, None, None, 0])
    options, parts = {"max_iter": 2, "tol": 0}, [part for _, part in frame.groupby("school")]
    whole = pgm.em(mixture(), frame, **options)
    assert pgm.em(mixture(), lambda: parts, **options).history == pytest.approx(whole.history)
    with pytest.raises(pgm.DataError, match="has rows in several chunks"):
        pgm.em(mixture(), lambda: [SCHOOLS[:3], SCHOOLS[3:]])


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (SCHOOLS.drop(columns="rater"), "need the column 'rater'"),
        (SCHOOLS.assign(school=["a", None, *"bbbbb"]), "'school', row 1 is empty"),
        (SCHOOLS.assign(s=range(7)), "'s', row 0: it has one value for school 'b'"),
    ],
)
def test_bad_tables_are_named(frame, message):
    with pytest.raises(pgm.DataError, match=message):
        pgm.JunctionTree(nested_and_crossed()).query_cases(frame)


def test_the_command_line_reads_the_groups(tmp_path):
    pgm.write(mixture(), tmp_path / "model.pgm")
    SCHOOLS.to_csv(tmp_path / "rows.csv", index=False)
    files = [str(tmp_path / name) for name in ("model.pgm", "rows.csv", "out.csv")]
    arguments = ["predict", *files[:2], "-o", files[2], "--log-evidence"]
    assert command(*arguments).status == 0
    found, post = pd.read_csv(files[2]), pgm.JunctionTree(mixture()).query_cases(SCHOOLS)
    assert np.allclose(found[["kind=0", "kind=1"]], post["kind"])
    assert np.allclose(found["log_evidence"], post.log_evidence)


def test_what_would_ignore_the_groups_refuses_them(tmp_path):
    with pytest.raises(pgm.FormatError, match="groups of rows"):
        pgm.write(blocks(), tmp_path / "blocks.bif")
    with pytest.raises(pgm.UnsupportedError, match="`per`"):
        pgm.verify.equivalent(mixture(), mixture())
    with pytest.raises(pgm.DataError, match="Row 1 names from 2 twice"):
        pgm.JunctionTree(blocks()).query_cases({"from": [0, 2], "to": [1, 2], "edge": [0, 1]})


def test_groups_must_nest_where_one_depends_on_another():
    model = eval(repr(nested_and_crossed()).replace("['school', 'pupil']", "'pupil'"))
    with pytest.raises(pgm.DataError, match=r"pupil 1 to lie in one.*per=\['school', 'pupil'\]"):
        pgm.JunctionTree(model).query_cases(SCHOOLS)
    with pytest.raises(pgm.ModelError, match="cannot depend on 'z'"):
        pgm.Graph([conditional(Discrete("a", 2, per="g"), Table(), switch=[Discrete("z", 2)])])
    with pytest.raises(pgm.DataError, match="no `weights`"):
        pgm.em(mixture(), SCHOOLS, weights=np.ones(7))
