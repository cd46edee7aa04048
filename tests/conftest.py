import os
import sys
from unittest import mock

import pytest
import torch

os.environ["ONNX_PARITY_CACHE_GIB"] = (
    "0"  # no test sees another's export, or fills the user's cache
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def no_remembered_inputs(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HYPOTHESIS_STORAGE_DIRECTORY", str(tmp_path_factory.mktemp("memory")))


@pytest.fixture
def own_import_path(monkeypatch):
    """For a test that names a file of cases, whose folder then goes on the path."""
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.fixture(autouse=True)
def no_hidden_bugs(request):
    """An exception of the harness's own would be a finding, and could pass for a planted one."""
    if request.node.get_closest_marker("forgiving"):
        yield
        return

    def throw(error):
        raise error

    with mock.patch("harness.pipeline.run.unforeseen", throw):
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("nightly") and not os.environ.get("PARITY_TEST_NIGHTLY"):
        pytest.skip("slow: set PARITY_TEST_NIGHTLY=1")
