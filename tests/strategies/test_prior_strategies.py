import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import pgm
import pgm_models
from pgm.strategies import data_with_gaps, models_of, priors, with_priors

GRAPHS = [
    pgm_models.poisson_hmm(2, start="stationary"),
    pgm_models.gaussian_mixture(2, 2),
    pgm_models.gaussian_hmm(2, 2, "diag"),
    pgm.Graph([pgm.conditional(pgm.Count("y", 2), pgm.Bernoulli())]),
]


@pytest.mark.parametrize(
    "kind", ["Dirichlet", "Beta", "Gamma", "InverseGamma", "InverseWishart", "Normal"]
)
def test_every_kind_of_prior_is_drawn(kind):
    blocks = st.sampled_from([b for graph in GRAPHS for b in graph.blocks.values()])
    quick = settings(max_examples=500, phases=[Phase.generate], derandomize=True)
    find(blocks.flatmap(priors), lambda prior: type(prior).__name__ == kind, settings=quick)


@pytest.mark.filterwarnings("ignore::pgm.PgmWarning")
@given(st.sampled_from(GRAPHS).flatmap(models_of), st.data())
def test_em_climbs_the_likelihood_plus_any_prior(model, data):
    graph, frame = data.draw(with_priors(model)), data.draw(data_with_gaps(model, min_rows=3))
    fit = pgm.em(graph, frame, max_iter=3, rng=0)
    # A rate may be learned to be zero, which `log_prob` would take for a structural zero.
    penalty = sum(
        block.prior.log_prob_of_free(fit.model.parameters[key], np.full(block.shape, True))
        for key, block in graph.blocks.items()
        if block.prior
    )
    assert fit.history[-1] == pytest.approx(fit.log_likelihood + penalty)
    assert (np.diff(fit.history) > -1e-8).all()
