"""The inputs of a model: the given ones, their dynamic axes, and the same at other sizes."""
