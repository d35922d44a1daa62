"""A family of your own, for angles, as one of two sensors on a hidden chain."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import special

import pgm


class Heading(pgm.Family):
    """A von Mises density over (-pi, pi], with an unknown direction and a known spread."""

    concentration = 4.0

    def __init__(self, direction=None):
        super().__init__(direction=direction)

    def shapes(self, signature):
        self.require(signature, pgm.Real, inputs=False)
        return {"direction": pgm.Shape((signature.dim,), "real")}

    def init(self, signature, y, x, weights, rng):
        return self.update(None, y, x, weights)

    def log_prob(self, params, y, x):
        pull = self.concentration * np.cos(y - params["direction"])
        log_density = pull - np.log(2 * np.pi * special.i0(self.concentration))
        return np.where(np.abs(y) <= np.pi, log_density, -np.inf).sum(axis=1)

    def sample(self, params, x, rng):
        direction = params["direction"]
        return rng.vonmises(direction, self.concentration, (len(x), len(direction)))

    def update(self, params, y, x, weights):
        return {"direction": np.angle(weights @ np.exp(1j * y))}


weather, wind, gusts = pgm.Discrete("weather", 2), pgm.Real("wind"), pgm.Count("gusts")
assert pgm.verify.check_family(Heading(), wind)


def station(transitions=None, directions=None, rates=None):
    factors = [
        pgm.conditional(weather, pgm.Table(transitions), switch=[weather.prev]),
        pgm.conditional(wind, Heading(directions), switch=[weather]),
        pgm.conditional(gusts, pgm.Poisson(rates), switch=[weather]),
    ]
    return pgm.Graph(factors, initial=[pgm.stationary(weather)])


# The second direction lies across the cut at pi, where a Gaussian would fail.
truth = pgm.Model(station([[0.95, 0.05], [0.1, 0.9]], [[0.5], [3.0]], [[1.0], [4.0]]))
log = pgm.sample(truth, 1, steps=600, rng=0)
hidden = log.pop("weather")
log["wind"][60:90] = np.nan  # The vane was stuck, but the gusts were still counted.

fit = pgm.em(station(), log, n_init=3, rng=0)
calm_first = np.argsort(fit.model.parameters["gusts.rate"].ravel())
directions = fit.model.parameters["wind.direction"].ravel()[calm_first]
print(fit, "directions:", directions.round(2), sep="\n")
assert np.allclose(directions, [0.5, 3.0], atol=0.1)

states = np.asarray(pgm.JunctionTree(fit.model).query_sequence(log)["weather"])[:, calm_first]
assert np.mean(states.argmax(axis=1) == hidden.astype(int)) > 0.97

figure, (top, bottom) = plt.subplots(2, figsize=(8, 3.6), sharex=True, layout="constrained")
top.plot(log["wind"][:200], "k.", markersize=3)
top.set_ylabel("wind (radians)")
pgm.draw.state_posteriors(states[:200], ax=bottom)
figure.savefig("custom-sequence.svg")
