"""Exporting from fake tensors gives the same file as exporting from real ones."""

import pytest


@pytest.mark.parametrize("exporter", ["dynamo", "dynamo_export"])
def test_modes(parity, parity_case, exporter, parity_provider):
    options = {"exporter": exporter, "modes": ["real", "fake"], "providers": [parity_provider]}
    parity(parity_case, checks=["modes"], **options)
