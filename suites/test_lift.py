"""With state or all weights lifted to inputs, a file is right on every call."""

import pytest

from models_zoo import names, state, ties

CHECKS = ["export", "outputs", "state", "names", "ties"]


@pytest.mark.parity_cases(*state.CASES)
def test_lift_state(parity, parity_case, variant, parity_provider):
    parity(parity_case, lift="state", checks=CHECKS, providers=[parity_provider], **variant)


@pytest.mark.parity_cases(*state.CASES, *ties.CASES, *names.CASES)
def test_lift_all(parity, parity_case, variant, parity_provider):
    parity(parity_case, lift="all", checks=CHECKS, providers=[parity_provider], **variant)
