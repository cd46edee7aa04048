"""The builds of onnxruntime, which overwrite each other's files."""

import functools
import pkgutil

from harness.runtime.cuda_home import is_installed

_OTHERS = ("gpu", "openvino", "directml", "migraphx", "qnn", "webgpu")


@functools.cache
def has_another_build() -> bool:
    """If so, the installed version of the CPU build need not be the one that runs."""
    from importlib import metadata  # slow to import

    return any([*metadata.distributions(name=f"onnxruntime-{build}")] for build in _OTHERS)


def may_have_cuda() -> bool:
    """By what is installed, so that each process of a run gets the same answer."""
    plugins = (m for m in pkgutil.iter_modules() if m.name.startswith("onnxruntime_ep_cuda"))
    return has_another_build() or is_installed() or any(plugins)
