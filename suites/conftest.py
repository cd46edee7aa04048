import pytest

from harness.exporters.registry import EXPORTERS

VARIANTS = [
    (name, mode)
    for name in ("dynamo", "torchscript", "dynamo_export")
    for mode in EXPORTERS[name].modes
    if EXPORTERS[name].is_present()
]


@pytest.fixture
def variant(exporter, mode):
    """The options that pick one export of a case."""
    return {"exporter": exporter, "modes": [mode]}


def pytest_generate_tests(metafunc):
    if "variant" in metafunc.fixturenames:
        metafunc.parametrize(("exporter", "mode"), VARIANTS)
    elif "fake_exporter" in metafunc.fixturenames:
        metafunc.parametrize("fake_exporter", [name for name, mode in VARIANTS if mode == "fake"])
