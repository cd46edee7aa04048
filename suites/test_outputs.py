"""Each file returns what its model returns, at the example's sizes and at others."""


def test_outputs(parity, parity_case, variant, parity_provider):
    parity(parity_case, checks=["outputs"], providers=[parity_provider], **variant)
