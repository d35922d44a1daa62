"""Scores against textbook formulas, and searches against a listing of all graphs."""

import itertools
import math
from functools import cache

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pgm
from pgm.learn.structure import orders
from pgm.learn.structure.essential import compelled, distance
from pgm.learn.structure.scoring import Sample, Score


def tangled(kinds, rows, seed):
    """Columns that each depend on some earlier ones: `d` is discrete, and `r` real."""
    rng, columns = np.random.default_rng(seed), {}
    latent = np.zeros((rows, 0))
    for at, kind in enumerate(kinds):
        slopes = rng.normal(size=at) * (rng.random(at) < 2.5 / max(at, 1))
        value = latent @ slopes + rng.normal(size=rows)
        value = value / value.std()
        if kind == "d":
            value = np.digitize(value, [-0.4, 0.6][: rng.integers(1, 3)]).astype(float)
        latent = np.column_stack([latent, value])
        columns[f"x{at}"] = value.astype(int).astype(str) if kind == "d" else 50 + 3 * value
    return pd.DataFrame(columns).sample(frac=1, axis=1, random_state=seed)


def is_real(frame, name):
    return frame[name].dtype.kind == "f"


def log_wishart_evidence(values):
    """Kuipers, Moffa and Heckerman's marginal likelihood of some standardized columns."""
    rows, dim = values.shape
    if not dim:
        return 0.0
    sums = values.sum(axis=0)
    scatter = 0.5 * np.eye(dim) + values.T @ values - np.outer(sums, sums) / (rows + 1)
    return (
        -dim / 2 * (math.log(rows + 1) + rows * math.log(math.pi))
        + special.multigammaln((rows + dim + 2) / 2, dim)
        - special.multigammaln((dim + 2) / 2, dim)
        + (dim + 2) / 2 * dim * math.log(0.5)
        - (rows + dim + 2) / 2 * np.linalg.slogdet(scatter)[1]
    )


def textbook(frame, child, parents, score):
    switches = [p for p in parents if not is_real(frame, p)]
    inputs = [p for p in parents if is_real(frame, p)]
    cells = math.prod(frame[p].nunique() for p in switches)
    groups = frame.groupby(switches).indices.values() if switches else [np.arange(len(frame))]
    cost, total = {"bic": math.log(len(frame)) / 2, "aic": 1}.get(score, 0), 0.0
    if not is_real(frame, child):
        codes, states = frame[child].factorize()[0], frame[child].nunique()
        for rows in groups:
            counts, prior = np.bincount(codes[rows], minlength=states), 1 / cells / states
            total += (
                special.xlogy(counts, counts / len(rows)).sum()
                if cost
                else (special.gammaln(counts + prior) - special.gammaln(prior)).sum()
                - special.gammaln(len(rows) + 1 / cells)
                + special.gammaln(1 / cells)
            )
        return total - cost * cells * (states - 1)
    values = frame[[*inputs, child]].to_numpy()
    standard = (values - values.mean(axis=0)) / values.std(axis=0)
    for rows in groups:
        if not cost:
            total += log_wishart_evidence(standard[rows]) - log_wishart_evidence(
                standard[rows, :-1]
            )
            total -= len(rows) * math.log(values[:, -1].std())
        elif len(rows) < len(inputs) + 5:
            total += stats.norm.logpdf(
                values[rows, -1], values[:, -1].mean(), values[:, -1].std()
            ).sum()
        else:
            x, y = np.column_stack([np.ones(len(rows)), values[rows, :-1]]), values[rows, -1]
            residual = y - x @ np.linalg.lstsq(x, y)[0]
            total += stats.norm.logpdf(residual, 0, residual.std()).sum()
    return total - cost * cells * (len(inputs) + 2)


@cache
def all_graphs(count):
    """Every directed acyclic graph, as each variable's parents in a bit mask."""
    found, shifts = [], count * np.arange(count)
    for order in itertools.permutations(range(count)):
        packed = np.zeros(1, dtype=int)
        for rank, child in enumerate(order):
            before = sum(1 << parent for parent in order[:rank])
            masks = np.flatnonzero((np.arange(1 << count) & ~before) == 0)
            packed = np.add.outer(packed, masks << shifts[child]).ravel()
        found.append(packed)
    return (np.unique(found)[:, None] >> shifts) % (1 << count)


def listed_scores(frame, score, allows=lambda child, parents: True):
    names, graphs = list(frame), all_graphs(frame.shape[1])
    reals = {name for name in names if is_real(frame, name)}
    local = np.full((len(names), 1 << len(names)), -np.inf)
    for (at, child), mask in itertools.product(enumerate(names), range(1 << len(names))):
        parents = [name for bit, name in enumerate(names) if mask >> bit & 1]
        is_possible = child in reals or reals.isdisjoint(parents)
        if child not in parents and is_possible and allows(child, parents):
            local[at, mask] = textbook(frame, child, parents, score)
    return local[np.arange(len(names)), graphs].sum(axis=1)


def parents_by_name(fit):
    return {n: list(p) for n, p in pgm.structure.to_networkx(fit.model).pred.items()}


@pytest.mark.parametrize(
    ("kinds", "score"),
    [
        ("ddddd", "bic"),
        ("ddddd", "bdeu"),
        ("rrrrr", "aic"),
        ("rrrrr", "bge"),
        ("ddrrr", "bic"),
        ("ddrrr", "bge"),
    ],
)
def test_the_searches_equal_a_listing_of_all_graphs(kinds, score):
    frame = tangled(kinds, 300, seed=len(score) + kinds.count("d"))
    listed = listed_scores(frame, score)
    assert len(listed) == 29281
    for exact in None, False:
        fit = pgm.learn_network(frame, score=score, exact=exact, rng=0)
        own = sum(textbook(frame, *family, score) for family in parents_by_name(fit).items())
        assert fit.exact == (exact is None)
        assert [own, fit.score] == pytest.approx([listed.max()] * 2, abs=1e-6)


@pytest.mark.parametrize("exact", [True, False])
def test_constraints_give_the_best_graph_that_obeys_them(exact):
    frame = tangled("ddddd", 400, seed=1)

    def allows(child, parents):
        return (
            len(parents) <= 2
            and (child != "x0" or "x4" in parents)
            and (child != "x2" or "x0" not in parents)
            and (child != "x3" or not {"x1", "x2"} & set(parents))
        )

    fit = pgm.learn_network(
        frame, required=[("x4", "x0")], forbidden=[("x0", "x2")], tiers=["x3", ["x1", "x2"]],
        max_parents=2, exact=exact, rng=0,
    )  # fmt: skip
    assert all(allows(*family) for family in parents_by_name(fit).items())
    assert fit.score == pytest.approx(listed_scores(frame, "bic", allows).max())


@pytest.mark.parametrize("kinds", ["d" * 14, "r" * 14, "ddddrrrrr"])
def test_annealing_reaches_the_exact_optimum(kinds):
    frame = tangled(kinds, 1000, seed=5)
    best = pgm.learn_network(frame)
    assert best.exact
    assert pgm.learn_network(frame, exact=False, rng=0).score == pytest.approx(best.score)


def test_a_cache_that_is_emptied_loses_nothing(monkeypatch):
    frame = tangled("r" * 14, 1000, seed=5)
    monkeypatch.setattr(orders, "_MOST_SETS", 1)
    found = pgm.learn_network(frame, exact=False, n_jobs=2, rng=0)
    assert found.score == pytest.approx(pgm.learn_network(frame).score)


@pytest.mark.parametrize("score", ["bic", "bdeu"])
def test_counts_by_sets_by_rows_and_by_weights_agree(score):
    rng, sizes = np.random.default_rng(0), np.array([3, 2, 40, 5, 30])
    columns, repeats = [rng.integers(size, size=700) for size in sizes], rng.integers(1, 4, 700)
    weighted = Sample(sizes, columns, repeats.astype(float))
    listed = Sample(sizes, [c.repeat(repeats) for c in columns], np.ones(repeats.sum()))
    frame = pd.DataFrame(dict(enumerate(listed.columns)))
    for parents in [], [1], [1, 3], [2, 3], [2, 3, 4]:
        expected = textbook(frame, 0, parents, score)
        for sample in weighted, listed:
            assert Score(score).of(sample).family(0, parents) == pytest.approx(expected)


def test_trees_are_maximum_spanning_trees():
    frame = tangled("d" * 8, 500, seed=2)

    def best_gain(given):
        graph = nx.complete_graph([name for name in frame if name not in given])
        for a, b, edge in graph.edges(data=True):
            scores = [textbook(frame, a, own, "aic") for own in ([*given, b], given)]
            cells = math.prod(frame[name].nunique() for name in given)
            edge["weight"] = (
                scores[0] - scores[1] + cells * (frame[a].nunique() - 1) * (frame[b].nunique() - 1)
            )
        return nx.maximum_spanning_tree(graph).size("weight")

    tree, augmented = pgm.learn.chow_liu(frame), pgm.learn.tree_augmented(frame, "x3")
    empty = pgm.learn_network(frame, max_parents=0, penalty=0)
    naive = pgm.learn_network(frame, target="x3", max_parents=1, penalty=0)
    assert (len(tree.arcs), len(augmented.arcs), tree.exact, augmented.exact) == (7, 13, True, True)
    assert tree.score - empty.score == pytest.approx(best_gain([]))
    assert augmented.score - naive.score == pytest.approx(best_gain(["x3"]))


def test_an_arc_is_compelled_if_all_equivalent_graphs_have_it():
    classes = {}
    for masks in all_graphs(4).tolist():
        parents = [tuple(p for p in range(4) if mask >> p & 1) for mask in masks]
        arcs = {(p, c) for c, own in enumerate(parents) for p in own}
        edges = frozenset(map(frozenset, arcs))
        colliders = frozenset(
            (pair, c)
            for c, own in enumerate(parents)
            for pair in itertools.combinations(own, 2)
            if frozenset(pair) not in edges
        )
        classes.setdefault((edges, colliders), []).append((parents, arcs))
    assert len(classes) == 185
    for members in classes.values():
        for parents, arcs in members:
            assert distance(parents, members[0][0]) == 0
            for known in [[], *([arc] for arc in arcs)]:
                agreeing = [other for _, other in members if other.issuperset(known)]
                assert compelled(parents, known) == set.intersection(*agreeing)


@pytest.mark.parametrize("kinds", ["d" * 12, "dddrrrrrrr"])
def test_max_width_bounds_the_clique_tree(kinds):
    frame = tangled(kinds, 2000, seed=3)

    def width(fit):
        return max(map(len, nx.find_cliques(pgm.structure.triangulate(fit.model)))) - 1

    free, narrow = pgm.learn_network(frame), pgm.learn_network(frame, max_width=2)
    assert width(free) > 2 == width(narrow)
    assert pgm.learn_network(frame, max_parents=1).score < narrow.score < free.score


def skewed(rows):
    """Tables over these columns have a few large cells and many small ones."""
    rng, columns = np.random.default_rng(0), [np.zeros(rows, dtype=int)]
    for size in 2, 3, 4, 3, 40, 4, 2:
        columns.append((columns[-1] + rng.geometric(0.7, rows) - 1) % size)
    return pd.DataFrame(dict(enumerate(columns[1:])))


def scores_of(frame, score="bic", weights=None):
    columns = [frame[name].factorize()[0] for name in frame]
    weights = np.ones(len(frame)) if weights is None else weights
    return Score(score).of(Sample(frame.nunique().to_numpy(), columns, weights))


@pytest.mark.parametrize("score", ["aic", "bdeu"])
def test_large_cells_small_cells_and_kept_terms_give_the_textbook_score(score):
    frame = skewed(3001)
    counted = frame.value_counts().reset_index()
    both = (
        scores_of(frame, score),
        scores_of(counted[frame.columns], score, counted["count"].to_numpy()),
    )
    for child, *parents in (0,), (1, 0), (0, 1), (2, 0, 1), (1, 2, 0), (5, 3, 2, 0), (4, 6):
        others = np.setdiff1d(frame.columns, [child, *parents])
        own, *added = (
            textbook(frame, child, [*parents, *o], score) for o in [(), *others[:, None]]
        )
        for scores in both * 2:
            found, each = scores.additions(child, parents, others)
            assert found == pytest.approx(own, abs=1e-7)
            for ours, true in zip(each, added, strict=True):
                assert ours == pytest.approx(true, abs=1e-7) or (ours == -np.inf and true < own)


def test_a_family_is_counted_once_and_its_small_cells_only_by_their_rows():
    scores = scores_of(skewed(50_000), "bdeu")
    scores.additions(5, [0, 1, 2, 3], np.array([6]))
    counting = scores.scorer.work[0]
    scores.additions(6, [0, 1, 2, 3], np.array([], dtype=int))
    before = scores.scorer.work[0]
    scores.additions(6, [3, 2, 1, 0], np.array([5]))
    assert scores.scorer.work[0] - before < 100 and counting < 3 * 50_000
