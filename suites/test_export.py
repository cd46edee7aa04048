"""Each case exports to a file that onnx.checker accepts."""


def test_export(parity, parity_case, variant):
    parity(parity_case, checks=["export"], **variant)
