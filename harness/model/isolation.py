"""Running the user's code without leaving a trace on the process."""

import os
import random
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch


@contextmanager
def isolated(seed: int = 0) -> Iterator[None]:
    """Seed the random generators and restore them after; ignore the caller's autograd mode."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []
    try:
        with (
            warnings.catch_warnings(),
            torch.random.fork_rng(devices),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False) if devices else nullcontext(),
            whole_float32(on_gpu=bool(devices)),
        ):
            warnings.simplefilter("ignore")
            random.seed(seed)
            np.random.seed(seed % 2**32)
            seed_torch(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def whole_float32(on_gpu: bool) -> Iterator[None]:
    """cuDNN multiplies in TF32 by default, and a user may have asked the same of any product. That
    noise in the reference would widen every tolerance a thousandfold."""
    backends: Any = torch.backends
    with ExitStack() as undo:
        try:
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                undo.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
            if on_gpu and backends.cudnn.allow_tf32:
                undo.callback(setattr, backends.cudnn, "allow_tf32", True)
                backends.cudnn.allow_tf32 = False
        except RuntimeError:  # those cannot be read once one of the newer switches is set
            cudnn, mkldnn = backends.cudnn, backends.mkldnn
            for switch in (backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv):
                undo.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
                switch.fp32_precision = "ieee"
        yield


def can_fork() -> bool:
    """For work that stays on the CPU. Each run saves the random state of a GPU that is in use."""
    return hasattr(os, "fork") and not torch.cuda.is_initialized()


def seed_torch(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():  # to seed it before would queue a seed that outlives the run
        torch.cuda.manual_seed_all(seed)


def threads_at_most(most: int | None) -> AbstractContextManager[None]:
    return (
        nullcontext() if most is None or torch.get_num_threads() <= most else threads_exactly(most)
    )


@contextmanager
def threads_exactly(count: int) -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
