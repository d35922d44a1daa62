import pytest

from pgm.infer.exact.gaussian import kalman


@pytest.fixture(params=["careful", "tuned"])
def either_filter(request, monkeypatch):
    """Small work takes the careful path, unless it is sent the way of large work."""
    if request.param == "tuned":
        monkeypatch.setattr(kalman, "repays_tuning", lambda *_: True)
