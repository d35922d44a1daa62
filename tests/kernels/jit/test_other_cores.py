"""`pgm compile` starts other processes only when a kernel is missing, and leaves none behind."""

import subprocess

import pytest

import pgm.threads
from pgm.cli.commands.compilation import _other_cores
from pgm.kernels.jit.dispatch import compile_listeners

TITLES = ["variational methods", "structure search"]


@pytest.fixture
def started(monkeypatch):
    """The processes that are started, on a machine with two cores."""
    found, start = [], subprocess.Popen
    monkeypatch.setattr(pgm.threads, "thread_count", lambda n_jobs: 2)
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: found.append(start(*a, **k)) or found[-1]
    )
    return found


def test_the_other_core_does_the_jobs_backwards(started):
    with _other_cores(TITLES):
        assert not started
        compile_listeners[-1](), compile_listeners[-1]()
        (other,) = started
        assert other.args[-2:] == TITLES[::-1]
        assert other.wait() == 0


def test_ctrl_c_ends_it(started):
    listeners = list(compile_listeners)
    with pytest.raises(KeyboardInterrupt), _other_cores(TITLES):
        compile_listeners[-1]()
        raise KeyboardInterrupt
    assert started[0].returncode and compile_listeners == listeners
