"""Blocks that are read from the data, against the same model with each row's values written in."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal, poisson

import pgm
from pgm import GLM, Count, Discrete, Input, LinearGaussian, Parameter, Real, Table, conditional

RNG = np.random.default_rng(0)
ROWS = 6


def covariances(*shape):
    roots = RNG.normal(size=(ROWS, *shape, 2, 3))
    return roots @ np.swapaxes(roots, -1, -2)


def check_gradient(model, frame, **options):
    objective = pgm.learn.Objective(model, frame, **options)
    at, value = objective.vector, objective.value
    slopes = [(value(at + step) - value(at - step)) / 2e-6 for step in 1e-6 * np.eye(len(at))]
    assert objective.gradient(at) == pytest.approx(slopes, abs=2e-6)


k, h, d = Discrete("k", 2), Real("h", 2), Discrete("d", ["yes", "no"])
x, y, n = Input("x", 2), Real("y", 2), Count("n", 2)
SLOPES, PAIRS = [[0.3, -0.2], [0.1, 0.4]], RNG.random((ROWS, 2, 2))
#: The child, its regressors, the family given one block, and that block by row and state of k.
CASES = {
    "table": (d, [], Table, RNG.dirichlet([1, 1], (ROWS, 2))),
    "coin": (d, [], pgm.Bernoulli, RNG.random((ROWS, 2, 1))),
    "rate": (n, [], pgm.Poisson, RNG.random((ROWS, 2, 2))),
    "exposure": (n, [x], lambda v: GLM("poisson", bias=v, weights=SLOPES), PAIRS),
    "logit": (d, [x], lambda v: pgm.Softmax(0.3, v), RNG.random((ROWS, 2, 1, 2))),
    "mean": (y, [h], lambda v: LinearGaussian(v, SLOPES, 0.5), RNG.random((ROWS, 2, 2))),
    "loadings": (y, [h], lambda v: LinearGaussian(0, v, 0.5), RNG.normal(size=(ROWS, 2, 2, 2))),
    "noise": (y, [h], lambda v: LinearGaussian(0, SLOPES, v), covariances(2)),
    "dispersion": (y, [x], lambda v: GLM("gamma", bias=0, weights=SLOPES, dispersion=v), PAIRS),
}  # fmt: skip


@pytest.mark.parametrize("by_state", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_any_block_of_any_family(case, by_state, tmp_path):
    child, inputs, family, values = CASES[case]
    values = values if by_state else values[:, :1].repeat(2, axis=1)
    cells = (values if by_state else values[:, 0]).reshape(ROWS, -1)

    def build(block):
        factors = [conditional(k, Table([0.4, 0.6])), conditional(h, LinearGaussian(1, None, 2))]
        own = conditional(child, family(block), switch=[k], inputs=inputs)
        return pgm.Model(pgm.Graph([*factors, own], variables=[x]))

    model, given = build(Input("u", cells.shape[1])), {"x": RNG.random((ROWS, 2)), "u": cells}
    seen = pgm.sample(model, given=given, rng=0)[child.name]
    frame = {**given, child.name: seen}
    pgm.write(model, tmp_path / "model.pgm")
    copies = model, pgm.read(tmp_path / "model.pgm"), eval(repr(model))
    posts = [pgm.JunctionTree(copy).query_cases(frame) for copy in copies]
    for row in range(ROWS):
        engine = pgm.JunctionTree(build(values[row]))
        wanted = engine.query({"x": given["x"][row], child.name: seen[row]})
        for post in posts:
            assert post.log_evidence[row] == pytest.approx(wanted.log_evidence)
            assert np.allclose(post["k"][row], wanted["k"])
            assert np.allclose(post["h"].covariance[row], wanted["h"].covariance)
    blank = pgm.JunctionTree(model).query_cases(given)[child.name]
    assert np.allclose(np.asarray(blank)[-1], engine.query({"x": given["x"][-1]})[child.name])
    check_gradient(model, frame)
    fit = pgm.em(model, frame, max_iter=2, tol=0)
    assert (np.diff(fit.history) > -1e-9).all()


def dynamic_regression():
    b, y = Real("b", 2), Real("y")
    factors = [
        conditional(b, LinearGaussian(0, 0.9 * np.eye(2), 0.1), inputs=[b.prev]),
        conditional(y, LinearGaussian(0, Input("u", 2), Input("v")), inputs=[b]),
    ]
    return pgm.Model(pgm.Graph(factors, initial=[conditional(b, LinearGaussian(0, None, 1.0))]))


def test_dynamic_regression_has_the_dense_likelihood():
    frame = {"u": RNG.normal(size=(ROWS, 2)), "v": RNG.random(ROWS), "y": RNG.normal(size=ROWS)}
    steps = np.arange(ROWS)
    spread = (0.81**steps + 0.1 * (1 - 0.81**steps) / 0.19)[np.minimum.outer(steps, steps)]
    total = spread * 0.9 ** abs(steps - steps[:, None]) * (frame["u"] @ frame["u"].T)
    wanted = multivariate_normal(cov=total + np.diag(frame["v"])).logpdf(frame["y"])
    engine = pgm.JunctionTree(dynamic_regression())
    assert engine.query_sequence(frame).log_evidence == pytest.approx(wanted)
    online = engine.online()
    for row in range(ROWS):
        online.update({name: column[row] for name, column in frame.items()})
    assert online.log_evidence == pytest.approx(wanted)
    unrolled = {f"{name}[{t}]": column[t] for name, column in frame.items() for t in steps}
    assert pgm.JunctionTree(engine.model.unroll(ROWS)).log_evidence(unrolled) == pytest.approx(
        wanted
    )
    check_gradient(engine.model, frame, lengths=[2, 4])


def test_a_transition_matrix_for_each_step():
    moves, seen = RNG.dirichlet([1, 1], (ROWS, 2)), RNG.integers(4, size=ROWS)
    moves[0] = 0
    count, start = Count("n"), conditional(k, Table([0.5, 0.5]))
    factors = [
        conditional(k, Table(Input("moves", 4)), switch=[k.prev]),
        conditional(count, pgm.Poisson([1.0, 3.0]), switch=[k]),
    ]
    engine = pgm.JunctionTree(pgm.Model(pgm.Graph(factors, initial=[start])))
    forward = poisson([1, 3]).pmf(seen[0]) / 2
    for move, own in zip(moves[1:], seen[1:], strict=True):
        forward = forward @ move * poisson([1, 3]).pmf(own)
    frame = {"moves": moves.reshape(ROWS, 4), "n": seen}
    assert engine.query_sequence(frame).log_evidence == pytest.approx(np.log(forward.sum()))
    moves[3, 1] = 0.7
    with pytest.raises(pgm.DataError, match=r"'moves', row 3, is read as .* sums to 1\.4"):
        engine.query_sequence(frame)


def test_in_a_branch_and_for_each_member_of_a_plate():
    rates, counts = pgm.Plate(Input("u"), 2), pgm.Plate(Count("n"), 2)
    factors = [
        conditional(k, Table([0.4, 0.6])),
        conditional(counts, pgm.Poisson(rates), when={k: 0}),
        conditional(counts, pgm.Poisson(2.0), when={k: 1}),
    ]
    frame = {"u": PAIRS[:, 0], "n": RNG.integers(3, size=(ROWS, 2))}
    wanted = [poisson(rate).pmf(frame["n"]).prod(axis=1) for rate in (frame["u"], 2)]
    found = pgm.JunctionTree(pgm.Model(pgm.Graph(factors))).log_likelihoods(frame)
    assert found == pytest.approx(np.log(np.dot([0.4, 0.6], wanted)))


def test_a_repeated_question_reads_each_new_value():
    family = LinearGaussian([0.0, 1.0], covariance=Input("v"))
    factors = [conditional(k, Table([0.5, 0.5])), conditional(Real("y"), family, switch=[k])]
    engine, spreads = pgm.JunctionTree(pgm.Model(pgm.Graph(factors))), np.arange(1.0, 5)
    found = [engine.query({"y": 0.0, "v": float(v)})["k"][0] for v in spreads]
    assert found == pytest.approx(1 / (1 + np.exp(-0.5 / spreads)))


def test_random_slopes_beside_learned_weights():
    b, y, z = Real("b", 2, per="g"), Real("y"), Input("z", 2)
    noise = LinearGaussian(0.5, Parameter([1.0, -1.0], read={b: z}), 0.3)
    spread = np.array([[1.0, 0.4], [0.4, 2.0]])
    factors = [
        conditional(b, LinearGaussian(0, None, spread)),
        conditional(y, noise, inputs=[b, x]),
    ]
    model, g = pgm.Model(pgm.Graph(factors)), np.array([0, 1, 0, 2, 1, 0])
    frame = {"g": g, "x": RNG.normal(size=(ROWS, 2)), "z": RNG.normal(size=(ROWS, 2))}
    frame["y"] = pgm.sample(model, given=frame, rng=0)["y"]
    total = frame["z"] @ spread @ frame["z"].T * (g == g[:, None]) + 0.3 * np.eye(ROWS)
    wanted = multivariate_normal(0.5 + frame["x"] @ [1, -1], total).logpdf(frame["y"])
    for copy in (model, eval(repr(model))):
        assert pgm.JunctionTree(copy).log_likelihoods(frame) == pytest.approx([wanted])
    check_gradient(model, frame)
    assert (np.diff(pgm.em(model, frame, max_iter=5, tol=0).history) > 0).all()


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (LinearGaussian(Input("u", 3)), r"shape \(2,\), so it cannot be read from"),
        (LinearGaussian(Input("u", 6)), "Give it 2 entries"),
        (LinearGaussian(Real("u", 2)), "Use an Input"),
        (LinearGaussian(weights=Input("u")), "Weights need regressors"),
        (LinearGaussian(weights=Parameter(read={h: Input("u")})), "Add it to inputs"),
    ],
)
def test_an_input_that_does_not_fit_is_named(family, message):
    with pytest.raises(pgm.ModelError, match=message):
        conditional(y, family, switch=[k])
