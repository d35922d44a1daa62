"""Raters, networks and durations, each learned with the default settings."""

import itertools

import numpy as np
import pytest
from scipy.stats import norm

import pgm
import pgm_models as m

RNG = np.random.default_rng(0)


def test_dawid_skene_sees_through_bad_raters():
    skills = np.array([0.95, 0.9, 0.5, 0.5, 0.1])[:, None, None]
    confusions = skills * np.eye(2) + (1 - skills) * np.eye(2)[::-1]
    names = ["cat", "dog"], list("abcde")
    truth = pgm.Model(m.dawid_skene(*names, confusions=confusions))
    asked = RNG.random((300, 5)) < 0.8
    item, rater = asked.nonzero()
    rows = pgm.sample(truth, given={"item": item, "rater": np.array(names[1])[rater]}, rng=0)
    hidden = rows.pop("truth")
    fit = pgm.em(m.dawid_skene(*names), rows)
    post = pgm.JunctionTree(fit.model).query_cases(rows)
    assert ((post["truth"]["dog"] > 0.5) == (hidden == "dog")).mean() > 0.93
    assert fit.model.parameters["label.probabilities"] == pytest.approx(confusions, abs=0.15)
    with pytest.raises(pgm.DataError, match="'f'"):
        pgm.JunctionTree(fit.model).query_cases({"item": [0], "rater": ["f"], "label": ["cat"]})


def test_dawid_skene_with_a_prior_matches_a_vote_and_leaves_a_spare_class_empty():
    rng = np.random.default_rng(0)
    truth, item = rng.choice(3, 100, p=[0.6, 0.3, 0.1]), np.repeat(np.arange(100), 3)
    label = np.where(rng.random(300) < 0.7, truth[item], rng.integers(3, size=300))
    rater = rng.random((100, 30)).argsort()[:, :3].ravel()
    rows = {"item": item, "rater": rater, "label": label}
    right = 0.6 * np.eye(4) + 0.1
    confusions = pgm.Parameter(np.tile(right, (30, 1, 1)), prior=pgm.Dirichlet(1 + 5 * right))
    fit = pgm.em(m.dawid_skene(4, 30, confusions=confusions), rows)
    found = np.asarray(pgm.JunctionTree(fit.model).query_cases(rows)["truth"])[::3].argmax(axis=1)
    votes = np.eye(3)[label].reshape(100, 3, 3).sum(axis=1)
    agreed = votes.max(axis=1) > 1
    assert (found == votes.argmax(axis=1))[agreed].mean() > 0.95
    assert fit.model.parameters["truth.probabilities"][3] < 1e-3


def test_the_blocks_of_a_network_are_found():
    source, target = np.triu_indices(45, 1)
    blocks = np.arange(45) % 3
    edge = RNG.random(len(source)) < np.where(blocks[source] == blocks[target], 0.7, 0.1)
    rows = {"source": source, "target": target, "edge": edge}
    fit = pgm.em(m.stochastic_block_model(3), rows, e_step=pgm.MeanField.e_step(), rng=0)
    found = pgm.MeanField(fit.model).query_cases(rows).by_group("block").stacked.argmax(axis=1)
    assert len(set(zip(found, blocks, strict=True))) == len(set(found)) == 3
    links = fit.model.parameters["edge.probability"][..., 0]
    assert links == pytest.approx(0.1 + 0.6 * np.eye(3), abs=0.12)


def test_a_semi_markov_model_sums_over_its_segments():
    lasts, y = np.array([[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]]), RNG.normal(size=5)
    given = {"start": [0.3, 0.7], "transitions": [[0, 1], [1, 0]], "means": [-1, 1]}
    model = pgm.Model(m.semi_markov_hmm(2, 3, durations=lasts, covariances=1, **given))
    total = 0.0
    for path in itertools.product(range(2), repeat=5):
        *whole, (state, last) = [(k, len([*run])) for k, run in itertools.groupby(path)]
        chance = np.prod([lasts[k, n - 1 : n].sum() for k, n in whole])
        chance *= given["start"][path[0]] * lasts[state, last - 1 :].sum()
        total += chance * norm(2 * np.array(path) - 1).pdf(y).prod()
    assert pgm.JunctionTree(model).log_likelihoods({"y": y}) == pytest.approx([np.log(total)])
    drawn = pgm.sample(model.with_parameters({"y.mean": [-3, 3]}), steps=1500, rng=0)
    fit = pgm.em(m.semi_markov_hmm(2, 3), {"y": drawn["y"]}, rng=0).model.parameters
    assert fit["left.probabilities"][fit["y.mean"][:, 0].argsort()] == pytest.approx(lasts, abs=0.1)


@pytest.mark.parametrize(("unit", "slopes"), [(1e-4, 1), (1e4, 1), (1, 0)])
def test_em_reaches_a_mixed_models_maximum_from_its_own_start(unit, slopes):
    g, x = np.repeat(np.arange(20), 6), RNG.normal(size=120)
    b = RNG.normal(size=(20, 2)) * [1, slopes]
    y = unit * (x + b[g, 0] + b[g, 1] * x + RNG.normal(size=120))
    frame = {"g": g, "x": x, "y": y, "z_g": np.column_stack([np.ones(120), x / unit])}
    wanted = m.MixedModel().fit(x[:, None], y, g, x).log_likelihood(x[:, None], y, g, x)
    fit = pgm.em(m.mixed_model(1, {"g": 2}), frame, rng=0)
    assert fit.log_likelihood == pytest.approx(wanted, abs=1e-4)
