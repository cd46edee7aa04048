"""The builds of onnxruntime, which overwrite each other's files."""

import functools

_OTHERS = ("gpu", "openvino", "directml", "migraphx", "qnn", "webgpu")


@functools.cache
def has_another_build() -> bool:
    """If so, the installed version of the CPU build need not be the one that runs."""
    from importlib import metadata  # slow to import

    return any([*metadata.distributions(name=f"onnxruntime-{build}")] for build in _OTHERS)
