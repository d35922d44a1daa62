import pytest

import pgm


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def asia():
    return pgm.verify.Enumeration(pgm.read("asia"))


@pytest.fixture
def gauge(scratch_folder):
    """gauge.pgm: a real reading whose mean is 0 or 4."""
    level, reading = pgm.Discrete("level", ["low", "high"]), pgm.Real("reading")
    noisy = pgm.LinearGaussian(mean=[[0], [4]], covariance=1)
    factors = [
        pgm.conditional(level, pgm.Table([0.5, 0.5])),
        pgm.conditional(reading, noisy, switch=[level]),
    ]
    pgm.write(pgm.Model(pgm.Graph(factors)), "gauge.pgm")
    return "gauge.pgm"


@pytest.fixture
def chain(scratch_folder):
    """chain.pgm: a hidden Markov model that starts in `a`, where it always shows `x`."""
    z, y = pgm.Discrete("z", ["a", "b"]), pgm.Discrete("y", ["x", "w"])
    graph = pgm.Graph(
        [
            pgm.conditional(z, pgm.Table([[0.7, 0.3], [0.2, 0.8]]), switch=[z.prev]),
            pgm.conditional(y, pgm.Table([[1, 0], [0.4, 0.6]]), switch=[z]),
        ],
        initial=[pgm.conditional(z, pgm.Table([1, 0]))],
    )
    pgm.write(pgm.Model(graph), "chain.pgm")
    return "chain.pgm"
