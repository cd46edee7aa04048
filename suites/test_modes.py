"""Exporting from fake tensors gives the same file as exporting from real ones."""


def test_modes(parity, parity_case, parity_provider):
    parity(parity_case, checks=["modes"], modes=["real", "fake"], providers=[parity_provider])
