import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from pgm.kernels.jit import dispatch

# The tests are of compiled code, however small their work. tests/kernels compares it with Python.
dispatch.patience = 0

# PGM_EXAMPLES raises the number of examples for a deep run of the property tests.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("PGM_EXAMPLES", "30")),
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
if "PGM_EXAMPLES" not in os.environ:
    # Hypothesis also draws the constants of whichever of our modules are imported by then. The
    # examples would change with each edit, and with the tests that a worker ran before.
    providers.is_local_module_file = lambda file: False

# A run in the background inherits an ignored Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The millions of objects that imports make live to the end, so the collector skips them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def pytest_collection_modifyitems(items):
    """Workers take whole files. Folders of quick ones come last, so that all finish together."""
    items.sort(key=lambda item: item.path.parent.name in ("data", "edit", "graph", "structure"))


def pytest_sessionfinish():
    gc.freeze()


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("PGM_REFERENCE_DATA")
    if not folder:
        pytest.skip("PGM_REFERENCE_DATA does not name the folder of reference data")
    return Path(folder)
