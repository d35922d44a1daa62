"""Chunks, checkpoints and a real Dask cluster must all give the fit that one frame gives."""

import contextlib
import os
import pickle
import signal
import weakref

import numpy as np
import pandas as pd
import pytest

import pgm
import pgm_models
from em_support import blobs, regimes, with_gaps

MIXTURE = pgm_models.gaussian_mixture(3, 2)
SHORT = {"max_iter": 5, "tol": 0, "rng": 0}
#: Where the race of starts is not the subject. It makes up to 40 times as many passes.
ONCE = SHORT | {"n_init": 1}


def cases(rows=9000):
    """More rows than are sampled for the start."""
    return pd.DataFrame(with_gaps(blobs(rows), 0.05), columns=["y[0]", "y[1]"])


def sensors():
    """A chain driven by a covariate, with a Gaussian sensor and a Poisson one; and its data."""
    z, x = pgm.Discrete("z", 2), pgm.Input("x")
    factors = [
        pgm.conditional(z, pgm.Softmax(), switch=[z.prev], inputs=[x]),
        pgm.conditional(pgm.Real("y"), pgm.LinearGaussian(), switch=[z]),
        pgm.conditional(pgm.Count("n"), pgm.Poisson(), switch=[z]),
    ]
    (states, y), rng = regimes(400), np.random.default_rng(1)
    columns = {"x": rng.normal(size=400), "y": y[:, 0], "n": rng.poisson(1 + 4 * states)}
    frame = pd.DataFrame({**columns, "unit": np.arange(400) // 50, "w": 1 + np.arange(400) // 200})
    return pgm.Graph(factors, initial=[pgm.conditional(z, pgm.Table())]), frame


def in_chunks(frame, rows):
    return lambda: (frame.iloc[first : first + rows] for first in range(0, len(frame), rows))


def assert_same(found, expected, rtol=1e-10):
    np.testing.assert_allclose(found.history, expected.history, rtol=rtol)
    for key, value in expected.model.parameters.items():
        np.testing.assert_allclose(found.model.parameters[key], value, rtol=1e3 * rtol, atol=1e-9)


def test_chunks_of_cases():
    frame, alive, most = cases(), weakref.WeakSet(), []

    def chunks():
        for part in in_chunks(frame, 1100)():
            alive.add(data := pgm.encode(MIXTURE, part))
            most.append(len(alive))
            yield data

    assert_same(pgm.em(MIXTURE, chunks, **SHORT), pgm.em(MIXTURE, frame, **SHORT))
    assert max(most) <= 2


def test_chunks_of_sequences_with_a_family_that_needs_its_rows():
    graph, frame = sensors()
    whole = pgm.em(graph, frame, lengths=[50] * 8, weights=[1] * 4 + [2] * 4, **ONCE)
    assert_same(
        pgm.em(graph, in_chunks(frame, 150), lengths="unit", weights="w", **ONCE), whole, 1e-7
    )


def test_misused_chunks_are_refused():
    graph, frame = sensors()
    once = iter([frame])
    broken = frame.assign(y=frame.y.where(frame.index != 160, np.inf))
    for source, options, words in [
        (iter([frame]), {}, "only once"),
        (lambda: once, {"lengths": "unit"}, "400 rows on the first pass, but 0"),
        (in_chunks(frame, 150), {}, "cut a sequence"),
        (in_chunks(frame, 120), {"lengths": "unit"}, "sequence 2 are not together"),
        (in_chunks(frame, 150), {"lengths": [50] * 8}, "names a column"),
        (in_chunks(frame, 150), {"lengths": "unit", "weights": "n"}, "within a sequence"),
        (in_chunks(broken, 150), {"lengths": "unit"}, "Chunk 1: Column 'y', row 10"),
    ]:
        with pytest.raises(pgm.DataError, match=words):
            pgm.em(graph, source, **options)


def test_a_fit_resumes_from_its_checkpoint(tmp_path):
    frame, path, updates = cases(300), tmp_path / "fit.npz", []
    options = {"max_iter": 6, "tol": 0, "n_init": 3}

    def crash(fit):
        if (fit.restart, fit.n_iter) == (1, 2):
            raise MemoryError

    with pytest.raises(MemoryError):
        pgm.em(MIXTURE, frame, rng=0, checkpoint=path, callback=crash, **options)
    resumed = pgm.em(MIXTURE, frame, checkpoint=path, callback=updates.append, **options)
    whole = pgm.em(MIXTURE, frame, rng=0, **options)
    assert (resumed.restarts, len(updates)) == (whole.restarts, 4 + 6)
    assert resumed.history.tolist() == whole.history.tolist()
    assert [file.name for file in tmp_path.iterdir()] == ["fit.npz"]


def test_a_foreign_checkpoint_is_refused_and_left_alone(tmp_path):
    frame, path = cases(300), tmp_path / "fit.npz"
    pgm.em(MIXTURE, frame, checkpoint=path, **ONCE)
    saved = path.read_bytes()
    for graph, data in [(MIXTURE, frame + 1), (pgm_models.gaussian_mixture(2, 2), frame)]:
        with pytest.raises(pgm.DataError, match="another graph, or of other data"):
            pgm.em(graph, data, checkpoint=path, **SHORT)
        assert path.read_bytes() == saved
    for content in (saved[:200], b"my notes"):
        path.write_bytes(content)
        with pytest.raises(pgm.FormatError, match="not a checkpoint"):
            pgm.em(MIXTURE, frame, checkpoint=path, **SHORT)
        assert path.read_bytes() == content
    with pytest.raises(pgm.FormatError, match="Cannot write"):
        pgm.em(MIXTURE, frame, checkpoint=tmp_path / "absent" / "fit.npz", **SHORT)


@pytest.fixture(scope="module")
def dask_frame():
    return pytest.importorskip("dask.dataframe").from_pandas


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # The scheduler serves health checks over HTTP even without a dashboard.
    settings["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        _quick_workers(distributed),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        distributed.Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@contextlib.contextmanager
def _quick_workers(distributed):
    """Workers, and those that replace them, are forked from one process that did the imports."""
    method = "forkserver" if os.name == "posix" else "spawn"
    with pytest.importorskip("dask").config.set(
        {"distributed.worker.multiprocessing-method": method}
    ):
        modules = ["distributed", "dask.dataframe", "pgm.learn.em.run", "pgm.families.gaussian"]
        distributed.utils.get_mp_context().set_forkserver_preload(modules)
        yield


def test_a_dask_frame_with_no_client(dask_frame):
    graph, frame = pgm_models.gaussian_mixture(2, 2), cases(300)
    frame[:150] += 20  # The first starts agree, which ends their race.
    assert_same(pgm.em(graph, dask_frame(frame, 3), **SHORT), pgm.em(graph, frame, **SHORT))


def test_cases_on_a_cluster(client, dask_frame):
    frame = cases()
    local = pgm.em(MIXTURE, frame, **SHORT)
    assert_same(pgm.em(MIXTURE, dask_frame(frame, 3), client=client, **SHORT), local)
    assert_same(pgm.em(MIXTURE, frame, client=client, **SHORT), local)

    found = pgm.JunctionTree(local.model, client=client).query_cases(dask_frame(frame, 3))
    expected = pgm.JunctionTree(local.model).query_cases(frame)
    np.testing.assert_allclose(found.log_evidence, expected.log_evidence, atol=1e-12)
    np.testing.assert_allclose(found["z"], expected["z"], atol=1e-12)
    np.testing.assert_allclose(found["y"].covariance, expected["y"].covariance, atol=1e-12)


def test_sequences_on_a_cluster_send_no_rows(client, dask_frame, monkeypatch):
    graph, frame = sensors()
    frame, sizes, gather = pd.concat([frame] * 10, ignore_index=True), [], client.gather
    frame["unit"] = frame.index // 50

    def measured(*arguments, **options):
        results = gather(*arguments, **options)
        sizes.extend(len(pickle.dumps(result)) for result in results)
        return results

    monkeypatch.setattr(client, "gather", measured)
    found = pgm.em(graph, dask_frame(frame, 2), lengths="unit", client=client, **ONCE)
    assert_same(found, pgm.em(graph, frame, lengths="unit", **ONCE), 1e-7)
    assert max(sizes) < 2000


@pytest.mark.parametrize("partitioned", [True, False])
def test_a_worker_dies_in_the_middle(client, dask_frame, partitioned):
    client.wait_for_workers(2)
    frame, killed = cases(2000), []

    def kill(fit):
        if fit.n_iter == 2:
            held = client.has_what()
            victim = max(held, key=lambda worker: len(held[worker]))
            killed.append(client.run(os.getpid, workers=[victim])[victim])
            os.kill(killed[0], signal.SIGKILL)

    data = dask_frame(frame, 4) if partitioned else frame
    found = pgm.em(MIXTURE, data, client=client, callback=kill, **ONCE)
    assert_same(found, pgm.em(MIXTURE, frame, **ONCE))
    assert killed[0] not in client.run(os.getpid).values()


def test_variational_bayes_on_a_cluster(client):
    z, y = pgm.Discrete("z", 2), pgm.Real("y")
    noise = pgm.Parameter(prior=pgm.NormalInverseWishart(0, 0.1, 2, 1))
    graph = pgm.Graph(
        [
            pgm.conditional(z, pgm.Table(pgm.Parameter(prior=pgm.Dirichlet(0.5)))),
            pgm.conditional(y, pgm.LinearGaussian(covariance=noise), switch=[z]),
        ]
    )
    frame = {"y": np.random.default_rng(0).normal(np.arange(40) % 2 * 4)}
    options = {"rng": 0, "n_init": 1, "max_iter": 3, "tol": 0}
    np.testing.assert_allclose(
        pgm.variational_bayes(graph, frame, client=client, **options).history,
        pgm.variational_bayes(graph, frame, **options).history,
    )
