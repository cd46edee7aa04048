"""The bytes of a model's tensors: reading and writing them a piece at a time."""
