"""Each upstream fault of the zoo is found. Its known-fault entry goes stale once it is mended."""

import pytest

from models_zoo import faults


@pytest.mark.parity_cases(*faults.CASES)
def test_fault(parity, parity_case):
    checks = ["export", "outputs", "state", "generated"]
    options = faults.OPTIONS[parity_case.name]
    parity(parity_case, checks=checks, providers=["cpu"], **options)
