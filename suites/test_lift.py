"""With its state or all its weights lifted to inputs, a file is right on every call."""

import pytest

from models_zoo import names, state, ties

stateful = pytest.mark.parity_cases(*state.CASES)
weighted = pytest.mark.parity_cases(*state.CASES, *ties.CASES, *names.CASES)
RUN = ["outputs", "state"]
FILE = ["export", "names", "ties"]


@stateful
def test_lifted_state_runs(parity, parity_case, variant, parity_provider):
    parity(parity_case, lift="state", checks=RUN, providers=[parity_provider], **variant)


@stateful
def test_lifted_state_file(parity, parity_case, variant):
    parity(parity_case, lift="state", checks=FILE, **variant)


@weighted
def test_lifted_weights_run(parity, parity_case, variant, parity_provider):
    parity(parity_case, lift="all", checks=RUN, providers=[parity_provider], **variant)


@weighted
def test_lifted_weights_file(parity, parity_case, variant):
    parity(parity_case, lift="all", checks=FILE, **variant)
