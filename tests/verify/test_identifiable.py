"""Ranks against published figures, and against counts of symmetries."""

import numpy as np
import pytest

import pgm
import pgm_models
from pgm.verify import identifiable


def latent_classes(classes, items, states=2):
    z, y = pgm.Discrete("z", classes), pgm.Plate(pgm.Discrete("y", states), items)
    return pgm.Graph([pgm.conditional(z, pgm.Table()), pgm.conditional(y, pgm.Table(), switch=[z])])


def poisson_mixture(components, rates=None):
    z, y = pgm.Discrete("z", components), pgm.Count("y")
    emission = pgm.conditional(y, pgm.Poisson(rates), switch=[z])
    return pgm.Graph([pgm.conditional(z, pgm.Table()), emission])


def figures(graph, observed="y", **options):
    found = identifiable(graph, observed, **options)
    assert found.is_clear
    assert bool(found) == (found.rank == found.n_parameters) == (not found.groups)
    return found.n_parameters, found.rank


@pytest.mark.parametrize("seed", range(3))
def test_goodmans_three_classes_on_four_binary_items(seed):
    assert figures(latent_classes(3, 4), rng=seed) == (14, 13)


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (latent_classes(2, 3), (7, 7)),
        (latent_classes(3, 5), (17, 17)),
        (latent_classes(2, 2, 3), (9, 7)),  # The 3 x 3 tables of rank 2.
        (latent_classes(4, 3, 3), (27, 25)),  # Strassen's hypersurface.
        (pgm_models.factor_analysis(1, 3), (9, 9)),
        (pgm_models.factor_analysis(2, 6), (24, 23)),  # One rotation.
        (pgm_models.factor_analysis(1, 2), (6, 5)),
        (pgm_models.gaussian_mixture(6, 1), (17, 17)),
        (pgm_models.categorical_hmm(3, 2), (11, 11)),
        (pgm_models.categorical_hmm(2, 3, start="stationary"), (6, 6)),
        (pgm_models.poisson_hmm(2), (5, 5)),
        (poisson_mixture(5), (9, 9)),
        (pgm_models.autoregressive_hmm(2), (9, 9)),
        (
            pgm_models.linear_dynamical_system(1, 1, start="stationary"),
            (5, 4),
        ),  # The state's scale.
        (pgm_models.linear_dynamical_system(1, 1, start="diffuse"), (5, 4)),
        (pgm_models.linear_dynamical_system(2, 3, 1), (32, 28)),  # A basis of the state.
    ],
)
def test_known_ranks(graph, expected):
    assert figures(graph) == expected


def test_short_sequences_determine_less():
    assert figures(pgm_models.categorical_hmm(2, 2), steps=2) == (5, 3)


def test_it_names_what_moves_together():
    z, y, w = pgm.Real("z"), pgm.Real("y"), pgm.Discrete("w", 2)
    standard = pgm.LinearGaussian(
        pgm.Parameter(0, frozen=True), None, pgm.Parameter(1, frozen=True)
    )
    graph = pgm.Graph([
        pgm.conditional(z, standard), pgm.conditional(y, pgm.LinearGaussian(), inputs=[z]),
        pgm.conditional(w, pgm.Table([0.5, 0.5])),
    ])  # fmt: skip
    found = identifiable(graph, [y])
    assert set(found.groups) == {("y.weights[0, 0]", "y.covariance[0, 0]"), ("w.probabilities[0]",)}
    assert "Not identifiable: 4 parameters, rank 2" in str(found)
    assert identifiable(graph, ["y", "z", "w"])


def test_inputs_potentials_and_rare_states():
    a, b, c = (pgm.Discrete(name, 2) for name in "abc")
    rare = pgm.conditional(a, pgm.Table(pgm.Parameter([1e-12, 1 - 1e-12], frozen=True)))
    assert figures(pgm.Graph([rare, pgm.conditional(b, pgm.Table(), switch=[a])]), [a, b]) == (2, 2)
    assert figures(pgm.Graph([pgm.conditional(b, pgm.Table(), switch=[a])]), "b") == (2, 2)
    chain = pgm.Graph([pgm.potential([a, b]), pgm.potential([b, c])])
    assert figures(chain, [a, b, c]) == (5, 5)
    assert figures(chain, [a, c]) == (5, 3)


def test_a_rank_that_rounding_hides_is_called_a_lower_bound():
    graph = poisson_mixture(12, pgm.Parameter(np.linspace(1, 1.05, 12), frozen=True))
    with pytest.warns(pgm.PgmWarning, match="only a lower bound"):
        assert "Undecided" in str(identifiable(graph, "y"))


@pytest.mark.parametrize(
    ("graph", "observed", "options", "words"),
    [
        (latent_classes(2, 3), ["yy"], {}, "no variable 'yy'"),
        (latent_classes(2, 3), [], {}, "names no variable"),
        (latent_classes(2, 3), "y", {"steps": 3}, "slice graphs"),
        (latent_classes(50, 50), "y", {}, "2,549 free parameters"),
        ("asia", "y", {}, "not a str"),
    ],
)
def test_bad_input(graph, observed, options, words):
    with pytest.raises(pgm.PgmError, match=words):
        identifiable(graph, observed, **options)


@pytest.mark.filterwarnings("ignore::pgm.ConvergenceWarning")
def test_a_fit_reports_the_rank_and_withholds_what_is_not_identified():
    rng, w = np.random.default_rng(0), pgm.Discrete("w", 2)
    graph = pgm.Graph([latent_classes(2, 2), pgm.conditional(w, pgm.Table())])
    z = rng.integers(2, size=500)
    data = {name: (rng.random(500) < 0.2 + 0.6 * z) * 1 for name in ("y[0]", "y[1]", "w")}
    fit = pgm.em(graph, data, max_iter=5, rng=0)
    assert (fit.n_parameters, fit.identified().n_parameters) == (6, 4)
    assert fit.identified().aic == pytest.approx(fit.aic - 4)
    with pytest.warns(pgm.PgmWarning, match="standard errors are infinite"):
        errors = pgm.learn.laplace(pgm.learn.Objective(fit.model, data)).standard_errors
    assert np.isinf(errors["y.probabilities"]).all()
    assert np.isinf(errors["z.probabilities"]).all()
    share = data["w"].mean()
    assert errors["w.probabilities"] == pytest.approx(np.sqrt(share * (1 - share) / 500), rel=1e-4)


@pytest.mark.parametrize(("mean", "variance"), [(1e6, 1.0), (0.0, 1e-12)])
def test_known_values_in_far_units_give_no_false_verdict(mean, variance):
    # One factor behind three items is identified, whatever its fixed mean and variance.
    factor, known = pgm.Real("f"), (pgm.Parameter(v, frozen=True) for v in (mean, variance))
    graph = pgm.Graph([
        pgm.conditional(factor, pgm.LinearGaussian(next(known), covariance=next(known))),
        pgm.conditional(pgm.Real("y", 3), pgm.LinearGaussian(structure="diag"), inputs=[factor]),
    ])  # fmt: skip
    with pytest.warns(pgm.PgmWarning, match="lower bound"):
        assert not pgm.verify.identifiable(graph, observed=["y"]).is_clear
