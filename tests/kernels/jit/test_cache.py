"""The kernel cache survives damage and edits, and needs no writable folder."""

import os
import subprocess
import sys
import threading

import pytest
from filelock import FileLock
from numba.core import caching

from cli_support import command
from pgm.kernels.jit import cache

DOUBLE = """
@borrowing_kernel
def double(x):
    return 2 * x
"""
CALLER = f"""{DOUBLE}
@borrowing_kernel
def caller(x):
    return double(x) + double(1) + double(2)
"""


def compilations(toys, source=DOUBLE, expected=6):
    assert toys.load(source).double(3) == expected
    return toys.compilations


@pytest.mark.parametrize("damage", [lambda data: data[:40], lambda data: data[:-99] + bytes(99)])
def test_a_damaged_cache_is_rebuilt(toys, damage):
    assert [compilations(toys), compilations(toys)] == [1, 0]
    (file,) = toys.folder.rglob("*.kernel")
    file.write_bytes(damage(file.read_bytes()))
    assert [compilations(toys), compilations(toys)] == [1, 0]


def test_an_edit_replaces_the_code(toys):
    assert compilations(toys) == compilations(toys, DOUBLE.replace("2", "5"), 15) == 1
    assert len(list(toys.folder.rglob("*.kernel"))) == 1


@pytest.mark.parametrize(
    "line",
    ["from pgm.kernels.inner.part import f", "from pgm.kernels.inner import (\n    part as p,\n)"],
)
def test_an_edit_to_an_import_is_seen(tmp_path, monkeypatch, line):
    monkeypatch.setattr(cache, "_KERNELS", tmp_path)
    (tmp_path / "inner").mkdir()
    (tmp_path / "outer.py").write_text(line)
    digests = set()
    for source in ("f = 1", "f = 2"):
        (tmp_path / "inner" / "part.py").write_text(source)
        cache.source_digest.cache_clear()
        digests.add(cache.source_digest(tmp_path / "outer.py"))
    assert len(digests) == 2


def test_no_writable_folder_means_no_cache(toys, monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert [compilations(toys), compilations(toys)] == [1, 1]
    assert toys.load(DOUBLE, patience=1.0).double(3) == 6
    assert [file.name for file in toys.folder.rglob("*")] == ["toys.py"]
    outcome = command("compile")
    assert outcome.status == 2 and "NUMBA_CACHE_DIR" in outcome.err


def test_a_kernel_that_another_process_compiles_is_waited_for(toys, monkeypatch):
    compilations(toys)
    (file,) = toys.folder.rglob("*.kernel")
    code, lock = file.read_bytes(), FileLock(file.with_suffix(".lock"), thread_local=False)
    file.unlink(), lock.acquire()
    threading.Timer(0.1, lambda: (file.write_bytes(code), lock.release())).start()
    monkeypatch.setattr(cache.Entry, "save", None)
    compilations(toys)


def test_a_suspended_process_holds_up_no_other(toys, monkeypatch):
    compilations(toys)
    (file,) = toys.folder.rglob("*.kernel")
    file.unlink()
    monkeypatch.setattr(cache, "_WAIT_SECONDS", 0.01)
    with FileLock(file.with_suffix(".lock")):
        assert [compilations(toys), compilations(toys)] == [1, 0]


def test_a_cached_caller_finds_a_callee_that_is_compiled_again(toys):
    assert toys.load(CALLER).caller(3) == 12
    assert toys.compilations == 2
    (callee,) = toys.folder.rglob("*double*.kernel")
    callee.unlink()
    script = (
        "from pgm.kernels.jit import dispatch\n"
        "dispatch.compile_listeners.append(lambda: print('compiling'))\n"
        "import toys; print(toys.caller(4))"
    )
    settings = {
        **os.environ,
        "NUMBA_CACHE_DIR": str(toys.folder),
        "NUMBA_CACHE_LOCATOR_CLASSES": "",
    }
    said = subprocess.check_output([sys.executable, "-c", script], env=settings, cwd=toys.folder)
    assert said.split() == [b"compiling", b"14"]
