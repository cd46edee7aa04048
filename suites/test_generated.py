"""Each file also agrees with its model on inputs that the example does not show."""


def test_generated(parity, parity_case, variant, parity_provider):
    parity(parity_case, checks=["generated"], providers=[parity_provider], **variant)
