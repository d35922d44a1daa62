"""Small models with known answers, for the approximate engines."""

import numpy as np

import pgm
import pgm_models
from pgm.verify import Enumeration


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


def sharp_table(rng, shape):
    """Rows that are flat, nearly deterministic, or deterministic."""
    table = rng.dirichlet(np.ones(shape[-1]), shape[:-1])
    if len(shape) == 1:
        return (table**3 + 1e-3) / (table**3 + 1e-3).sum()
    if rng.random() < 0.7:
        noise = rng.choice([0, 1e-12, 1e-6, 1e-3])
        table = (1 - noise) * np.eye(shape[-1])[table.argmax(axis=-1)] + noise * table
    return table


def some(rng, items, most):
    return [items[i] for i in rng.permutation(len(items))[: rng.integers(most + 1)]]


def random_tight_model(seed, discrete, real):
    """A network whose tables are sharp and whose noises span many orders, with likely evidence."""
    rng, zs, xs, factors = np.random.default_rng(seed), [], [], []
    for number in range(discrete):
        z, parents = pgm.Discrete(f"z{number}", int(rng.integers(2, 5))), some(rng, zs, 3)
        table = sharp_table(rng, [v.size for v in [*parents, z]])
        factors.append(pgm.conditional(z, pgm.Table(table), switch=parents))
        zs.append(z)
    for number in range(real):
        dim, switches, inputs = int(rng.integers(1, 3)), some(rng, zs, 2), some(rng, xs, 2)
        sets, width = [z.size for z in switches], sum(x.dim for x in inputs)
        noise = 10 ** rng.uniform(-7, 0, (*sets, 1, 1)) * (0.7 * np.eye(dim) + 0.3)
        weights = rng.normal(size=(*sets, dim, width)) if width else None
        family = pgm.LinearGaussian(rng.normal(size=(*sets, dim)), weights, noise)
        xs.append(pgm.Real(f"x{number}", dim))
        factors.append(pgm.conditional(xs[-1], family, switch=switches, inputs=inputs))
    model = pgm.Model(pgm.Graph(factors))
    case, last = pgm.sample(model, 1, rng=rng), (zs + xs)[-1]
    seen = [v.name for v in zs + xs if v is last or rng.random() < 0.25]
    return model, {name: case[name][0] for name in seen}


def total_log_probability(model, frame):
    engine = Enumeration(model)
    return (engine.query_cases(frame).log_evidence - engine.log_evidence({})).sum()
