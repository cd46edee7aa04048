"""Each tied weight is stored once."""


def test_ties(parity, parity_case, variant):
    parity(parity_case, checks=["ties"], **variant)
