"""A test kit: a file with inputs and expected results, for a machine that has no PyTorch."""
