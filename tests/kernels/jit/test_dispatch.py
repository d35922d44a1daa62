"""Small work is interpreted, and large or repeated work is compiled, with the same results."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pgm.kernels.discrete.relevance import mark_ancestors

WALK = """
@kernel
def walk(place, turns, rng):
    for _ in range(turns):
        place[0] += rng.random()
    return place[0]

@borrowing_kernel
def count(tally, turns):
    for _ in range(turns):
        tally[0] += 1

@kernel
def sums(values):
    values[0] += 1.0
    return values.sum()

@kernel
def unvouched(x):
    return math.erf(x)
"""


def test_small_work_is_not_compiled(toys):
    found = toys.load(WALK, patience=9.0).walk(np.zeros(1), 5, np.random.default_rng(0))
    assert found == np.random.default_rng(0).random(5).cumsum()[-1] and type(found) is float
    assert toys.compilations == 0


def test_a_call_that_runs_long_is_undone_and_compiled(toys):
    walk, rng = toys.load(WALK, patience=0.05).walk, np.random.default_rng(0)
    stream = np.random.default_rng(0).random(3_000_001)
    assert walk(np.zeros(1), len(stream) - 1, rng) == stream[:-1].cumsum()[-1]
    assert rng.random() == stream[-1] and toys.compilations == 1


def test_what_python_cannot_repeat_is_compiled(toys):
    module = toys.load(WALK, patience=9.0)
    assert module.sums(np.zeros(3)) == 1.0 and module.unvouched(0.0) == 0
    assert toys.compilations == 2


def test_large_arguments_are_compiled_at_once(toys):
    toys.load(WALK, patience=9.0).count(np.zeros(1 << 20), 1)
    assert toys.compilations == 1


def test_a_small_job_that_many_processes_repeat_is_compiled_and_cached(toys):
    for runs in range(1000):  # noqa: B007
        toys.load(WALK, patience=0.2).count(np.zeros(1), 100)
        if toys.compilations:
            break
    assert toys.compilations == 1 and runs > 0
    count = toys.load(WALK, patience=0.2).count
    count(np.zeros(1), 1)
    assert toys.compilations == 0 and len(count.signatures) == 1


def test_compiled_code_is_called_directly(toys):
    count = toys.load(WALK).count
    count(np.zeros(1), 1)
    count._run_cold = None
    count(np.zeros(1), 1)


def test_threads_lose_nothing_when_a_call_is_undone(toys):
    count, tallies = toys.load(WALK, patience=0.05).count, np.zeros((6, 1))
    turns = [10, 10**6] * 3
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count, tallies, turns))
    assert tallies.ravel().tolist() == turns and toys.compilations == 1


def test_a_kernel_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(mark_ancestors)) is mark_ancestors


ASIA = """
import pgm
from pgm.kernels.jit import dispatch
dispatch.compile_listeners.append(lambda: print("compiling"))
dispatch.patience = 1.0
engine = pgm.JunctionTree(pgm.read("asia"))
print(round(engine.query({"smoke": "yes", "dysp": "yes"})["lung"]["yes"], 6))
print(engine.most_probable({"xray": "yes", "dysp": "yes"}).assignment["lung"])
"""
EVERYTHING = """
import warnings
warnings.simplefilter("ignore")
from pgm.cli import first_uses
first_uses.gaussian_networks(), first_uses.kalman_filters()
pgm.Gibbs(pgm.read("asia"), rng=0).query(None, 8, 2)
"""


@pytest.mark.parametrize("disabled", [False, True])
def test_a_first_query_compiles_nothing_and_the_jit_can_be_disabled(tmp_path, disabled):
    settings = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_CACHE_LOCATOR_CLASSES": ""}
    settings = {**os.environ, **settings, "NUMBA_DISABLE_JIT": str(int(disabled))}
    script = ASIA + EVERYTHING * disabled
    said = subprocess.check_output([sys.executable, "-c", script], env=settings, text=True)
    assert said.split() == ["0.148334", "yes"]
