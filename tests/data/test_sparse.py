"""Sparse inputs, against the same numbers dense."""

import itertools
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import pgm
from pgm_models import linear_chain_crf

RNG = np.random.default_rng(0)
ROWS, WIDTH = 12, 300
x, u = pgm.Input("x", WIDTH), pgm.Input("u")
y, z, n = pgm.Discrete("y", 3), pgm.Discrete("z", 2), pgm.Count("n")
X = sparse.coo_matrix(RNG.normal(size=(ROWS, WIDTH)) * (RNG.random((ROWS, WIDTH)) < 0.02))
GRAPHS = {
    "softmax": [pgm.conditional(y, pgm.Softmax(), inputs=[x, u])],
    "mixture": [
        pgm.conditional(z, pgm.Softmax(), inputs=[x]),
        pgm.conditional(n, pgm.GLM("poisson"), switch=[z], inputs=[x]),
    ],
    "pairs": [pgm.potential([y.prev, y], pgm.LogLinear(), inputs=[x.prev])],
    "features": [pgm.potential([y, z], pgm.LogLinear(features=RNG.random((3, 2, 2))), inputs=[x])],
    "dense": [pgm.conditional(n, pgm.MLP((2,), "poisson"), inputs=[x])],
}


@pytest.mark.filterwarnings("ignore::pgm.PgmWarning")
@pytest.mark.parametrize("name", GRAPHS)
def test_sparse_rows_give_the_answers_of_dense_ones(name, tmp_path):
    graph = pgm.Graph(GRAPHS[name])
    rest = {"u": RNG.random(ROWS), "y": [None, *RNG.integers(3, size=ROWS - 1)], "n": range(ROWS)}
    thin, dense = {**rest, "x": X}, {**rest, "x": X.toarray()}
    objective = pgm.learn.Objective(graph, thin, rng=0)
    at = RNG.normal(size=len(objective.vector))
    wanted = pgm.learn.Objective(objective.model, dense).value_and_gradient(at)
    for found, expected in zip(objective.value_and_gradient(at), wanted, strict=True):
        assert found == pytest.approx(expected)
    engine = pgm.JunctionTree(objective.packing.unpack(at))
    for method in (engine.most_probable_sequence, lambda f: engine.sample_sequence(f, 2, rng=0)):
        ours, theirs = (getattr(a := method(frame), "assignment", a) for frame in (thin, dense))
        assert all(np.array_equal(ours[key], theirs[key]) for key in ours.keys() - {"x"})
    fit = pgm.em(graph, thin, max_iter=2, tol=0, rng=0, checkpoint=tmp_path / "fit")
    assert fit.history[-1] > fit.history[0]


def test_a_crf_sums_over_every_path():
    bias, weights, moves = RNG.normal(size=3), RNG.normal(size=(3, WIDTH)), RNG.normal(size=(3, 3))
    model = pgm.Model(linear_chain_crf(3, WIDTH, bias=bias, weights=weights, transitions=moves))
    rows, paths = X.tocsr()[:4], np.array([*itertools.product(range(3), repeat=4)])
    scores = (bias + rows @ weights.T)[range(4), paths].sum(1)
    scores += moves[paths[:, :-1], paths[:, 1:]].sum(1)
    found = pgm.JunctionTree(model).log_likelihoods({"x": rows, "y": paths[17]})
    assert found == pytest.approx([scores[17] - np.logaddexp.reduce(scores)])


def test_memory_follows_the_entries_that_are_not_zero():
    rows, width = 3000, 100_000
    words = RNG.integers(300, size=rows) * 333
    frame = {"x": sparse.csr_array((np.ones(rows), (range(rows), words)), (rows, width))}
    frame |= {"y": words % 2, "r": words % 2 + RNG.normal(0, 0.1, rows)}
    regression = pgm.conditional(pgm.Real("r"), pgm.GLM(), inputs=[pgm.Input("x", width)])
    objective = pgm.learn.Objective(linear_chain_crf(2, width), frame, lengths=[10] * 300, decay=1)
    objective.value(objective.vector)
    tracemalloc.start()
    model = pgm.learn.optimize(objective, max_iter=5, warn=False).model
    fit = pgm.em(pgm.Graph([regression]), frame, max_iter=1, tol=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows * width
    best = pgm.JunctionTree(model).most_probable_sequence({"x": frame["x"]}, lengths=[10] * 300)
    assert (best.assignment["y"].astype(int) == frame["y"]).mean() > 0.99
    assert fit.model.parameters["r.dispersion"] < 0.05


def test_a_bad_matrix_is_named():
    graph, bad = linear_chain_crf(2, WIDTH), X.tolil()
    with pytest.raises(pgm.DataError, match="'x' has 300 real entries"):
        pgm.encode(graph, {"x": X.T})
    bad[4, 7] = np.nan
    with pytest.raises(pgm.DataError, match=r"'x\[7\]', row 4"):
        pgm.encode(graph, {"x": bad})
