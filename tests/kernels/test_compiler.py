"""The kernel cache survives damage, and needs no writable folder."""

import os
import subprocess
import sys

SCRIPT = """
import numpy as np
from pgm.kernels import compiler
compiler.compile_listeners.append(lambda: print("compiling"))
{prepare}
from pgm.kernels.relevance import mark_ancestors
needed = np.array([[False], [True]])
mark_ancestors(needed, np.array([[1, 0, 0, 0, 1]]), np.zeros(1, dtype=np.int64))
print(needed.all())
"""


def run(folder, prepare=""):
    command = [sys.executable, "-c", SCRIPT.format(prepare=prepare)]
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(folder)}
    return subprocess.check_output(command, env=environment, text=True).split()


def test_a_damaged_cache_is_rebuilt(tmp_path):
    assert run(tmp_path) == ["compiling", "True"]
    assert run(tmp_path) == ["True"]
    for index in tmp_path.rglob("*.nbi"):
        index.write_bytes(index.read_bytes()[:40])
    assert run(tmp_path) == ["compiling", "True"]
    assert run(tmp_path) == ["True"]


def test_no_writable_folder_means_no_cache(tmp_path):
    no_folder = "compiler.caching.CacheImpl._locator_classes = []"
    assert run(tmp_path, no_folder) == ["compiling", "True"]
    assert not list(tmp_path.rglob("*.nbi"))
