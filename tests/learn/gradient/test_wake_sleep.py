import numpy as np
import pytest

import pgm

pytestmark = pytest.mark.filterwarnings("ignore::pgm.ConvergenceWarning")


class Excitatory(pgm.Softmax):
    def shapes(self, signature):
        shapes = super().shapes(signature)
        return {**shapes, "weights": pgm.Shape(shapes["weights"].shape, "nonnegative")}


def test_wake_sleep_recovers_the_bars():
    rng, grid = np.random.default_rng(0), np.arange(16).reshape(4, 4)
    bars = np.array([np.isin(np.arange(16), line) for line in [*grid, *grid.T]])
    images = ((rng.random((1000, 8)) < 0.25) @ bars).astype(int)
    h, v = pgm.Plate(pgm.Discrete("h0", 2), 12), pgm.Plate(pgm.Discrete("v", 2), 16)
    guide = pgm.Model(pgm.Graph([pgm.conditional(h, pgm.Softmax(-2.0, 0.0), inputs=list(v))]))

    def restart():
        pixels = Excitatory(bias=-2.0, weights=rng.exponential(1, (16, 12)))
        causes = pgm.conditional(h, pgm.Softmax(-2.0))
        net = pgm.Model(pgm.Graph([causes, pgm.conditional(v, pixels, inputs=list(h))]))
        return pgm.learn.wake_sleep(
            net, guide, {"v": images}, max_iter=300, batch_size=100, rng=rng
        )

    fits = [restart() for _ in range(3)]
    learned = max(fits, key=lambda fit: fit.history[-50:].mean()).model.sets(1)
    strong = (learned["bias"] + learned["weights"][:, 0]).T > 0
    assert all((strong == bar).all(axis=1).any() for bar in bars)
