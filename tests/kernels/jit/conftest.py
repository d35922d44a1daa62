import pytest

from kernels_support import Toys


@pytest.fixture
def toys(tmp_path, monkeypatch):
    return Toys(tmp_path, monkeypatch)
