"""The vector code for each kind of processor gives NumPy's answers, whichever kind runs it."""

import os
import subprocess
import sys

import pytest
from numba.core.registry import cpu_target

from pgm.kernels import simd

OTHER_PROCESSOR = """
from pgm.kernels import simd
from pgm.kernels.jit import dispatch
dispatch.patience = 0
simd.has_avx512 = lambda context: {wide}
"""
SCRIPT = """
import numpy as np
from pgm.kernels.gaussian.tiles import decorrelate, padded_lines, weighted_products
from pgm.kernels.discrete.scaling import add_logs

rng = np.random.default_rng(0)
for lanes in range(1, 35):
    totals, logs = rng.random(lanes), np.zeros(lanes + 8)
    add_logs(totals, logs[:lanes])
    np.testing.assert_allclose(logs, [*np.log(totals), *[0] * 8], rtol=1e-15)

    lines, values = padded_lines(7 + 4, lanes), rng.normal(size=(7, lanes))
    lines[:7, :lanes], products = values, np.zeros((7, 7))
    weighted_products(lines, 7, totals, products)
    expected = np.tril(values * totals @ values.T, -1)
    np.testing.assert_allclose(np.tril(products, -1), expected, atol=1e-12)

    lower = np.tril(rng.normal(size=(7, 7)), -1) + np.eye(7)
    decorrelate(lower.ravel(), 7, lines, 0, lanes)
    np.testing.assert_allclose(lines[:7, :lanes], lower @ values, atol=1e-12)
"""


@pytest.mark.parametrize("wide", [False, True])
def test_with_and_without_avx512(wide, tmp_path):
    if wide == simd.has_avx512(cpu_target.target_context):
        exec(SCRIPT, {})
        return
    command = [sys.executable, "-c", OTHER_PROCESSOR.format(wide=wide) + SCRIPT]
    environment = {
        **os.environ,
        "NUMBA_CACHE_DIR": str(tmp_path),
        "NUMBA_CACHE_LOCATOR_CLASSES": "",
    }
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
