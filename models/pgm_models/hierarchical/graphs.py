"""Models of a long table whose rows come in groups."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

import pgm
from pgm_models.mixtures.graphs import Given

#: The prior variance that stands in for a flat one, on coefficients of about unit size.
VAGUE = 1e10


def mixed_model(
    features: int,
    effects: Mapping[str, int],
    *,
    family: str = "gaussian",
    nested: bool = False,
    restricted: bool = False,
    intercept: Given = None,
    noise: Given = None,
) -> pgm.Graph:
    """y = intercept + weights @ x + the sum of z_g @ b_g over the groupings g, plus noise.

    Args:
        effects: By the column that labels its groups, the size of a grouping's effect `b_g`. The
            input `z_g` has as many entries; for a random intercept, one of them is 1.
        family: With "bernoulli" that sum is the log odds of `y`, and with "poisson" or
            "negative-binomial" its log mean. `noise` is then the latter's dispersion.
        nested: Whether labels count only within the groups of the columns before.
        restricted: Hide the weights, as `beta`, under a vague prior. The likelihood is then REML's.
    """
    x, columns, zero = pgm.Input("x", max(features, 1)), list(effects), pgm.Parameter(zeros=True)
    read, factors = {}, []
    for at, (name, dim) in enumerate(effects.items()):
        b = pgm.Real(f"b_{name}", dim, per=columns[: at + 1] if nested else name)
        factors.append(pgm.conditional(b, pgm.LinearGaussian(zero)))
        read[b] = pgm.Input(f"z_{name}", dim)
    if restricted and features:
        beta, flat = pgm.Real("beta", features, per=[]), pgm.Parameter(VAGUE, frozen=True)
        factors.append(pgm.conditional(beta, pgm.LinearGaussian(zero, covariance=flat)))
        read[beta] = x
    weights = pgm.Parameter(read=read)
    responses = {
        "gaussian": (
            pgm.Real("y"),
            pgm.LinearGaussian(intercept, weights, noise, structure="diag"),
        ),
        "bernoulli": (pgm.Discrete("y", 2), pgm.GLM("bernoulli", bias=intercept, weights=weights)),
        "poisson": (pgm.Count("y"), pgm.GLM("poisson", bias=intercept, weights=weights)),
        "negative-binomial": (pgm.Count("y"), pgm.NegativeBinomial(intercept, weights, noise)),
    }
    if family not in responses:
        raise pgm.ModelError(f"`family` is one of {list(responses)}, not {family!r}.")
    inputs = [*read, *[x] * bool(features and not restricted)]
    return pgm.Graph([*factors, pgm.conditional(*responses[family], inputs=inputs)])


def dawid_skene(
    classes: int | Iterable[Any],
    raters: int | Iterable[Any],
    *,
    prevalence: Given = None,
    confusions: Given = None,
) -> pgm.Graph:
    """Each `item` has a hidden `truth`, and in each row a `rater` gives it a `label`.

    `confusions[rater, truth]` are the chances of each label. By default learning starts from raters
    who are mostly right, so that each class keeps its name. With few labels from each, maximum
    likelihood can do worse than a vote: give a `pgm.Parameter` with a mostly right `Dirichlet`.
    """
    truth, rater = pgm.Discrete("truth", classes, per="item"), pgm.Discrete("rater", raters)
    if confusions is None:
        mostly_right = 0.6 * np.eye(truth.size) + 0.4 / truth.size
        confusions = np.tile(mostly_right, (rater.size, 1, 1))
    if prevalence is None:
        prevalence = np.full(truth.size, 1 / truth.size)
    label = pgm.Discrete("label", truth.states)
    return pgm.Graph(
        [
            pgm.conditional(truth, pgm.Table(prevalence)),
            pgm.conditional(label, pgm.Table(confusions), switch=[rater, truth]),
        ]
    )


def stochastic_block_model(
    blocks: int, *, directed: bool = False, shares: Given = None, links: Given = None
) -> pgm.Graph:
    """Each node is in a hidden `block`. A row says if `source` has an `edge` (0 or 1) to `target`.

    `links` are the (blocks, blocks) chances of an edge, which are symmetric unless `directed`.
    Give a row for every pair of nodes, since a pair with none is unknown rather than unlinked. Past
    about 20 nodes, fit with `e_step=pgm.MeanField.e_step()`.
    """
    block, numbers = pgm.Discrete("block", blocks, per="source"), np.arange(blocks**2)
    if not (directed or isinstance(links, pgm.Parameter)):
        pairs = numbers.reshape(blocks, blocks)
        links = pgm.Parameter(links, index=np.minimum(pairs, pairs.T))
    ends = [block, block.at("target")]
    return pgm.Graph(
        [
            pgm.conditional(block, pgm.Table(shares)),
            pgm.conditional(pgm.Discrete("edge", 2), pgm.Bernoulli(links), switch=ends),
        ]
    )
