"""The kernel cache survives damage, and needs no writable folder."""

import os
import subprocess
import sys

SCRIPT = """
import numpy as np
from numba.core import caching
from pgm.kernels.jit import dispatch
dispatch.patience = 0
dispatch.compile_listeners.append(lambda: print("compiling"))
{prepare}
from pgm.kernels.discrete.relevance import mark_ancestors
needed = np.array([[False], [True]])
mark_ancestors(needed, np.array([[1, 0, 0, 0, 1]]), np.zeros(1, dtype=np.int64))
print(needed.all())
"""


def run(folder, prepare=""):
    command = [sys.executable, "-c", SCRIPT.format(prepare=prepare)]
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(folder), "NUMBA_CACHE_LOCATOR_CLASSES": ""}
    return subprocess.check_output(command, env=environment, text=True).split()


def test_a_damaged_cache_is_rebuilt(tmp_path):
    assert run(tmp_path) == ["compiling", "True"]
    assert run(tmp_path) == ["True"]
    for index in tmp_path.rglob("*.kernel"):
        index.write_bytes(index.read_bytes()[:40])
    assert run(tmp_path) == ["compiling", "True"]
    assert run(tmp_path) == ["True"]


def test_no_writable_folder_means_no_cache(tmp_path):
    no_folder = "caching.CacheImpl._locator_classes = []"
    assert run(tmp_path, no_folder) == ["compiling", "True"]
    assert not list(tmp_path.rglob("*.kernel"))
