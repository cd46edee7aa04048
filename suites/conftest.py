import pytest

VARIANTS = [
    ("dynamo", "real"),
    ("dynamo", "fake"),
    ("torchscript", "real"),
    ("dynamo_export", "real"),
    ("dynamo_export", "fake"),
]


@pytest.fixture
def variant(exporter, mode):
    """The options that pick one export of a case."""
    return {"exporter": exporter, "modes": [mode]}


def pytest_generate_tests(metafunc):
    if "variant" in metafunc.fixturenames:
        metafunc.parametrize(("exporter", "mode"), VARIANTS)
