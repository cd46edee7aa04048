"""Weights that a checkpoint lacks, which the libraries fill with random numbers."""

from collections.abc import Collection
from typing import Any

import torch

from harness.core.errors import UsageError
from harness.core.progress import LOG
from harness.core.wording import listed
from harness.model import tree
from harness.model.case import Case
from harness.sources.hub.files import Ports
from harness.sources.hub.plain import run

Gaps = dict[str, torch.Tensor]


def gaps_in(model: Any, missing: Collection[str]) -> Gaps:
    """Whole numbers, such as a norm's count of batches, are never drawn."""
    tensors = model.state_dict()
    return {
        n: tensors[n] for n in sorted(missing) if n in tensors and tensors[n].is_floating_point()
    }


def check_gaps(case: Case, gaps: Gaps, ports: Ports | None) -> None:
    """Raises UsageError if an output that will be compared depends on one of them."""
    if not gaps:
        return
    as_loaded = _outputs(case)
    kept = {name: tensor.clone() for name, tensor in gaps.items()}
    try:
        for tensor in gaps.values():
            tensor.fill_(torch.nan)
        poisoned = _outputs(case)
    except UsageError:
        poisoned = {}
    finally:
        for name, tensor in gaps.items():
            tensor.copy_(kept[name])

    is_bound_by_name = ports is not None and {*ports.outputs} <= as_loaded.keys()
    wanted = ports.outputs if ports and is_bound_by_name else as_loaded
    if hit := [n for n in wanted if n not in poisoned or not _is_same(as_loaded[n], poisoned[n])]:
        raise UsageError(
            f"{case.name}: its checkpoint lacks {listed(gaps, 8)}, and {listed(hit)} would come "
            "from random numbers. Give the --task that it was trained for, or complete it. If it "
            "is quantized, name the model that it was made from."
        )
    LOG.info("%s: not in the checkpoint, and read by no output: %s", case.name, listed(gaps))


def _outputs(case: Case) -> dict[str, torch.Tensor]:
    leaves = tree.output_leaves(run(case.name, case.model, case.kwargs))
    return {name: leaf for name, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}


def _is_same(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.shape == other.shape and bool(((one == other) | one.isnan()).all())
