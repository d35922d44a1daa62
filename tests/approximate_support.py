"""Small models with known answers, for the approximate engines."""

import numpy as np

import pgm
import pgm_models


def worst_gap(ours, exact):
    return max(np.abs(np.asarray(ours[name]) - np.asarray(exact[name])).max() for name in exact)


def worst_score(sampled, exact, names=None):
    """The largest error in units of the reported one."""
    return max(
        (np.abs(np.asarray(sampled[n]) - np.asarray(exact[n])) / (sampled.error[n] + 1e-12)).max()
        for n in names or exact
    )


def random_machine(units, rng, scale=0.6):
    weights = np.triu(rng.normal(0, scale, (units, units)), 1)
    return pgm.Model(pgm_models.boltzmann_machine(weights + weights.T, rng.normal(0, 0.5, units)))


def wide_net(kind, rng, causes=11, effects=3):
    """Units with too many parents to be listed by any approximate engine but loopy propagation."""
    if kind == "logistic":
        weights, biases = rng.normal(0, 0.8, (effects, causes)), rng.normal(0, 1, causes)
        graph = pgm_models.sigmoid_belief_net(
            [causes, effects], weights=[weights], biases=[biases, 0]
        )
    else:
        strengths = rng.uniform(0, 0.6, (effects, causes))
        graph = pgm_models.noisy_or_net([causes, effects], strengths=[strengths], leaks=[0.2, 0.05])
    return pgm.Model(graph)


def switching_filter():
    s, x, y = pgm.Discrete("s", 2), pgm.Real("x"), pgm.Real("y")
    motion = pgm.LinearGaussian([[0.0], [1.0]], [[[0.9]], [[0.2]]], [[[0.4]], [[0.8]]])
    return pgm.Model(
        pgm.Graph(
            [
                pgm.conditional(s, pgm.Table([[0.995, 0.005], [0.2, 0.8]]), switch=[s.prev]),
                pgm.conditional(x, motion, switch=[s], inputs=[x.prev]),
                pgm.conditional(y, pgm.LinearGaussian(0.0, 1.0, 0.5), inputs=[x]),
            ],
            initial=[
                pgm.conditional(s, pgm.Table([0.5, 0.5])),
                pgm.conditional(x, pgm.LinearGaussian(0.0, None, 1.0)),
            ],
        )
    )


def small_hmm():
    z, y = pgm.Discrete("z", 2), pgm.Real("y")
    return pgm.Model(
        pgm.Graph(
            [
                pgm.conditional(z, pgm.Table([[0.9, 0.1], [0.2, 0.8]]), switch=[z.prev]),
                pgm.conditional(y, pgm.LinearGaussian([[-1.0], [1.0]], None, 0.7), switch=[z]),
            ],
            initial=[pgm.conditional(z, pgm.Table([0.6, 0.4]))],
        )
    )


def copies(count, noise=0.0):
    """A chain of variables, each equal to the last."""
    xs = [pgm.Discrete(f"x{i}", 2) for i in range(count)]
    same = [[1 - noise, noise], [noise, 1 - noise]]
    return pgm.Model(
        pgm.Graph([pgm.potential([a, b], same) for a, b in zip(xs, xs[1:], strict=False)])  # noqa: RUF007
    )
