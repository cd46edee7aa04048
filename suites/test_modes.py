"""Exporting from fake tensors gives the same file as exporting from real ones."""


def test_modes(parity, parity_case, fake_exporter, parity_provider):
    options = {"exporter": fake_exporter, "modes": ["real", "fake"], "providers": [parity_provider]}
    parity(parity_case, checks=["modes"], **options)
