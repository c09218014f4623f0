import os

import pytest
import torch

from fsda_core.ops import native
from tests.helpers import unavailable


@pytest.fixture(params=["reference", "cpu", "cuda"])
def device(request, monkeypatch):
    """Runs a test on the reference ops, and on the kernels of each device that is there."""
    monkeypatch.setenv("FSDA_OPS", "reference" if request.param == "reference" else "native")
    torch.manual_seed(0)
    if request.param == "reference":
        return "cpu"
    if library := os.environ.get("FSDA_TEST_LIBRARY"):  # see test_builds.py
        monkeypatch.setattr(native, "library_file", lambda _: library)
    elif native.library_file(request.param) is None:
        unavailable(f"needs the compiled kernels for {request.param}")
    native.is_native(torch.device(request.param))
    return request.param


def pytest_collection_modifyitems(items):
    def pointless(item):
        device = getattr(item, "callspec", None) and item.callspec.params.get("device")
        no_gpu = device == "cuda" and not torch.cuda.is_available()
        return no_gpu or (device == "reference" and item.get_closest_marker("kernels_only"))

    items[:] = [item for item in items if not pointless(item)]


@pytest.fixture
def with_threads():
    """`with_threads(call)`: its results on one thread and on three."""
    before = torch.get_num_threads()
    yield lambda call: [torch.set_num_threads(count) or call() for count in (1, 3)]
    torch.set_num_threads(before)
