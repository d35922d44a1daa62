"""Small kernels in a module of their own, with a cache of their own."""

import importlib.util
import sys
import textwrap

import numba

from pgm.kernels.jit import cache, dispatch

HEAD = """
import math
import numpy as np
from pgm.kernels.compiler import borrowing_kernel, inlined, kernel, subroutine
from pgm.kernels.simd import address, fma
"""


class Toys:
    """`load` imports afresh, as a new process would. `compilations` counts them since then."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.path, self._patch = folder, folder / "toys.py", monkeypatch
        monkeypatch.setattr(numba.config, "CACHE_DIR", str(folder))
        monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "")
        monkeypatch.setattr(dispatch, "compile_listeners", [self._count])
        monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def _count(self):
        self.compilations += 1

    def load(self, source, patience=0.0):
        self.path.write_text(HEAD + textwrap.dedent(source))
        cache.source_digest.cache_clear()
        self._patch.setattr(dispatch, "patience", patience)
        self.compilations = 0
        spec = importlib.util.spec_from_file_location("toys", self.path)
        module = importlib.util.module_from_spec(spec)
        self._patch.setitem(sys.modules, "toys", module)
        spec.loader.exec_module(module)
        return module
