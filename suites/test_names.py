"""No initializer holds another weight's value under a weight's name."""


def test_names(parity, parity_case, variant):
    parity(parity_case, checks=["names"], **variant)
