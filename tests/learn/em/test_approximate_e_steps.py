import numpy as np
import pytest

import pgm
from approximate_support import small_hmm
from pgm.verify import Enumeration

pytestmark = pytest.mark.filterwarnings("ignore::pgm.ConvergenceWarning")


@pytest.mark.parametrize(
    ("e_step", "kind", "slack"),
    [
        (pgm.LoopyPropagation.e_step(), "estimate", 1e-6),
        (pgm.Gibbs.e_step(sweeps=30, rng=0), "estimate", 1),
        (pgm.MeanField.e_step(), "lower bound", 8),
    ],
)
def test_approximate_e_steps_follow_the_exact_one(e_step, kind, slack):
    frame = {"y": pgm.sample(small_hmm(), 1, steps=300, rng=0)["y"]}
    exact, fit = (pgm.em(small_hmm(), frame, max_iter=8, tol=0, e_step=e) for e in (None, e_step))
    reached = pgm.JunctionTree(fit.model).log_likelihoods(frame).sum()
    assert fit.kind == kind
    assert reached == pytest.approx(exact.history[-1], abs=slack)
    if kind == "lower bound":
        assert (np.diff(fit.history) > -1e-9).all()
        assert fit.history[-1] < reached
    else:
        assert fit.history[-1] == pytest.approx(reached, abs=10 * slack)


def test_variational_em_is_monotone_with_many_hidden_regressors():
    zs, y = pgm.Plate(pgm.Discrete("z", 3), 4), pgm.Real("y", 2)
    graph = pgm.Graph(
        [
            pgm.conditional(zs, pgm.Table()),
            pgm.conditional(y, pgm.LinearGaussian(), inputs=list(zs)),
        ]
    )
    frame = {"y": np.random.default_rng(4).normal(size=(60, 2)) ** 3}
    fit = pgm.em(graph, frame, e_step=pgm.MeanField.e_step(), max_iter=15, tol=0, n_init=1, rng=0)
    assert (np.diff(fit.history) > -1e-8).all()
    assert (
        fit.history[0]
        < fit.history[-1]
        < Enumeration(fit.model).query_cases(frame).log_evidence.sum()
    )
