"""A few numbers that declare something vast are refused before the memory is taken."""

import json
import tracemalloc

import numpy as np
import pytest

import pgm
import pgm_models

Z, X = pgm.Discrete("z", 2), pgm.Real("x")
START = [pgm.conditional(Z, pgm.Table([0.5, 0.5]))]
CHAIN = pgm.Graph([pgm.conditional(Z, pgm.Table(np.eye(2)), switch=[Z.prev])], initial=START)


def bits(count):
    return list(pgm.Plate(pgm.Discrete("b", 2), count))


def noisy_or(causes):
    priors = [pgm.conditional(bit, pgm.Bernoulli(0.5)) for bit in bits(causes)]
    effect = pgm.conditional(Z, pgm.NoisyOr(np.full(causes, 0.1), 0.1), inputs=bits(causes))
    return pgm.Model(pgm.Graph([effect, *priors]))


def peak_of(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_refused_at_once(call):
    def refused():
        with pytest.raises(pgm.PgmError, match="limit"):
            call()

    assert peak_of(refused) < 1 << 25


@pytest.mark.parametrize(
    "call",
    [
        lambda: Z.lagged(10**9),
        lambda: pgm.Real("x", lag=10**400),
        lambda: pgm.Discrete("z", 10**9),
        lambda: pgm.Discrete("z", range(10**9)),
        lambda: pgm.Real("x", 10**9),
        lambda: pgm.Plate(Z, (10**10, 10**10)),
        lambda: pgm.Graph([], variables=[pgm.Plate(v, 1 << 24) for v in (Z, X)]),
        lambda: pgm.Graph([], variables=[pgm.Plate(pgm.Discrete("z", 1000), 10**6)]),
        lambda: pgm.Graph([pgm.potential([Z, Z.lagged(9999)])], variables=[pgm.Plate(X, 10**4)]),
        lambda: pgm.Graph([pgm.conditional(Z, pgm.Table(), switch=bits(70))]),
        lambda: pgm.Graph([pgm.potential(bits(40))]),
        lambda: pgm.Graph([pgm.conditional(pgm.Real("x", 10**5), pgm.LinearGaussian())]),
        lambda: pgm.Graph([pgm.conditional(X, pgm.MLP([10**6, 10**6]))]),
        lambda: CHAIN.unroll(10**9),
        lambda: pgm.Model(CHAIN).unroll(10**7),
        lambda: noisy_or(40).log_table(0),
        lambda: pgm_models.ising_grid(10**5),
    ],
)
def test_in_python(call):
    assert_refused_at_once(call)


@pytest.mark.parametrize("extension", ["bif", "net", "xml", "xdsl", "uai"])
def test_a_wide_noisy_or_is_not_multiplied_out(tmp_path, extension):
    assert_refused_at_once(lambda: pgm.write(noisy_or(24), tmp_path / f"m.{extension}"))


def test_listing_a_table_takes_about_its_size():
    model, tables = noisy_or(21), []
    assert peak_of(lambda: tables.append(model.log_table(0))) < 4 * 8 * 2**22
    assert np.exp(tables[0].flat[-2]) == pytest.approx(0.9**22)


@pytest.mark.parametrize(
    "section, change",
    [
        ("factors", {"switches": [{"name": "z", "lag": 10**9}]}),
        ("factors", {"switches": [{"name": "z", "lag": 10**30}]}),
        ("variables", {"plate": [10**9, 10**9]}),
        ("variables", {"kind": "real", "dim": 10**9, "columns": []}),
    ],
)
def test_in_a_saved_file(tmp_path, section, change):
    pgm.write(CHAIN, tmp_path / "m.pgm")
    saved = json.loads((tmp_path / "m.pgm").read_text())
    saved[section][0] |= change
    (tmp_path / "m.pgm").write_text(json.dumps(saved))
    assert_refused_at_once(lambda: pgm.read(tmp_path / "m.pgm"))
