"""Random layered families with data, and finite differences."""

import numpy as np

import pgm
from pgm.families.glm.links import LINKS

OUTPUTS = [(name, link) for name, links in LINKS.items() for link in links]


def child_of(distribution, dim=2):
    if distribution in ("bernoulli", "softmax"):
        return pgm.Discrete("y", 2 if distribution == "bernoulli" else 3)
    return pgm.Count("y", dim) if distribution == "poisson" else pgm.Real("y", dim)


def random_problem(family, rng, rows=30, width=3):
    """Parameters whose predictors suit every link, and weighted rows drawn from them."""
    signature = pgm.Signature((child_of(family.distribution),), (pgm.Input("x", width),))
    params = {
        name: rng.uniform(0.2, 0.6, shape)
        if constraint == "nonnegative"
        else rng.normal(0, 0.6, shape)
        for name, (shape, constraint) in family.shapes(signature).items()
    }
    if family.link in ("identity", "inverse", "sqrt", "log"):
        *_, bias, matrix = (name for name in params if name != "dispersion")
        params[matrix] *= 0.1
        params[bias] = 1 + 0.1 * params[bias]
    x = rng.uniform(-1, 1, (rows, width))
    return signature, params, family.sample(params, x, rng), x, rng.uniform(0.5, 2, rows)


def flat(blocks, like):
    return np.concatenate([np.ravel(blocks[name]) for name in like])


def unflat(vector, like):
    parts = np.split(vector, np.cumsum([block.size for block in like.values()])[:-1])
    return {name: part.reshape(like[name].shape) for name, part in zip(like, parts, strict=True)}


def differences(function, point, step=1e-5):
    """The derivative by each coordinate, on the last axis."""
    columns = [
        (np.asarray(function(point + step * unit)) - function(point - step * unit)) / (2 * step)
        for unit in np.eye(len(point))
    ]
    return np.stack(columns, axis=-1)
