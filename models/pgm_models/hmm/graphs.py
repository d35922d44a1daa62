"""Hidden Markov models, as one slice of a sequence.

The hidden state is `z` and what is seen is `y`. `start` is (states,) probabilities, or
"stationary", and `transitions[i, j]` is the chance of state j after state i.
"""

import pgm
from pgm_models.mixtures.graphs import Given, gaussians, joint_prior


def _chain(z: pgm.Discrete, start: Given, transitions: Given) -> pgm.Graph:
    stationary = isinstance(start, str) and start == "stationary"
    return pgm.Graph(
        [pgm.conditional(z, pgm.Table(transitions), switch=[z.prev])],
        initial=[pgm.stationary(z) if stationary else pgm.conditional(z, pgm.Table(start))],
    )


def categorical_hmm(
    states: int,
    symbols: int | list[str],
    *,
    start: Given = None,
    transitions: Given = None,
    emissions: Given = None,
) -> pgm.Graph:
    """Each state emits a symbol, with (states, symbols) probabilities."""
    z, y = pgm.Discrete("z", states), pgm.Discrete("y", symbols)
    emission = pgm.conditional(y, pgm.Table(emissions), switch=[z])
    return pgm.Graph([_chain(z, start, transitions), emission])


def gaussian_hmm(
    states: int,
    dim: int = 1,
    covariance_type: str = "diag",
    *,
    start: Given = None,
    transitions: Given = None,
    means: Given = None,
    covariances: Given = None,
) -> pgm.Graph:
    """Each state emits a Gaussian vector."""
    z, y = pgm.Discrete("z", states), pgm.Real("y", dim)
    emission = pgm.conditional(y, gaussians(covariance_type, means, covariances), switch=[z])
    return pgm.Graph([_chain(z, start, transitions), emission])


def bayesian_hmm(
    states: int,
    dim: int = 1,
    covariance_type: str = "diag",
    *,
    concentration: float = 0.1,
    prior: pgm.Prior | None = None,
) -> pgm.Graph:
    """`gaussian_hmm` with priors under which spare states are never entered.

    Args:
        concentration: Of the Dirichlet prior on the start and on each row of transitions.
        prior: A `pgm.NormalInverseWishart`. The default suits standardized data.
    """
    rows, noise = pgm.Parameter(prior=pgm.Dirichlet(concentration)), joint_prior(prior, dim)
    return gaussian_hmm(
        states, dim, covariance_type, start=rows, transitions=rows, covariances=noise
    )


def poisson_hmm(
    states: int,
    dim: int = 1,
    *,
    start: Given = None,
    transitions: Given = None,
    rates: Given = None,
) -> pgm.Graph:
    """Each state emits independent counts, with (states, dim) rates."""
    z, y = pgm.Discrete("z", states), pgm.Count("y", dim)
    emission = pgm.conditional(y, pgm.Poisson(rates), switch=[z])
    return pgm.Graph([_chain(z, start, transitions), emission])


def mixture_hmm(
    states: int,
    components: int,
    dim: int = 1,
    covariance_type: str = "diag",
    *,
    start: Given = None,
    transitions: Given = None,
    weights: Given = None,
    means: Given = None,
    covariances: Given = None,
) -> pgm.Graph:
    """Each state has a Gaussian mixture, whose component is `m`. "tied" ties within a state."""
    z, m, y = pgm.Discrete("z", states), pgm.Discrete("m", components), pgm.Real("y", dim)
    return pgm.Graph(
        [
            _chain(z, start, transitions),
            pgm.conditional(m, pgm.Table(weights), switch=[z]),
            pgm.conditional(
                y, gaussians(covariance_type, means, covariances, tied_by=[z]), switch=[z, m]
            ),
        ]
    )


def autoregressive_hmm(
    states: int,
    dim: int = 1,
    order: int = 1,
    covariance_type: str = "full",
    *,
    start: Given = None,
    transitions: Given = None,
    intercepts: Given = None,
    coefficients: Given = None,
    covariances: Given = None,
) -> pgm.Graph:
    """Each state regresses `y` on its last `order` values. The first of them are conditioned on.

    `coefficients` is (states, dim, order * dim), with the latest value's columns first.
    """
    z, y = pgm.Discrete("z", states), pgm.Real("y", dim)
    family = gaussians(covariance_type, intercepts, covariances, coefficients)
    earlier = [y.lagged(lag) for lag in range(1, order + 1)]
    return pgm.Graph(
        [_chain(z, start, transitions), pgm.conditional(y, family, switch=[z], inputs=earlier)],
        initial=[pgm.diffuse(y)],
    )


def input_output_hmm(
    states: int, inputs: int, dim: int = 1, covariance_type: str = "full", *, regress: bool = True
) -> pgm.Graph:
    """The covariates `x` drive the transitions and, if `regress`, each state's mean of `y`."""
    x, z, y = pgm.Input("x", inputs), pgm.Discrete("z", states), pgm.Real("y", dim)
    return pgm.Graph(
        [
            pgm.conditional(z, pgm.Softmax(), switch=[z.prev], inputs=[x]),
            pgm.conditional(y, gaussians(covariance_type), switch=[z], inputs=[x] * regress),
        ],
        initial=[pgm.conditional(z, pgm.Table())],
    )


def factorial_hmm(chains: int, states: int, dim: int = 1) -> pgm.Graph:
    """Independent chains `z0`, `z1`, ... each add their state's own vector to the mean of `y`."""
    zs = [pgm.Discrete(f"z{m}", states) for m in range(chains)]
    emission = pgm.conditional(pgm.Real("y", dim), pgm.LinearGaussian(), inputs=zs)
    return pgm.Graph([*(_chain(z, None, None) for z in zs), emission])


def coupled_hmm(chains: int, states: int, dim: int = 1, covariance_type: str = "diag") -> pgm.Graph:
    """Chains `z0`, `z1`, ... each follow the last states of all, and emit `y0`, `y1`, ..."""
    zs = [pgm.Discrete(f"z{m}", states) for m in range(chains)]
    ys = [pgm.Real(f"y{m}", dim) for m in range(chains)]
    return pgm.Graph(
        [
            *(pgm.conditional(z, pgm.Table(), switch=[other.prev for other in zs]) for z in zs),
            *(
                pgm.conditional(y, gaussians(covariance_type), switch=[z])
                for y, z in zip(ys, zs, strict=True)
            ),
        ],
        initial=[pgm.conditional(z, pgm.Table()) for z in zs],
    )
