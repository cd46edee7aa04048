"""Whether a file holds its weights in lower precision than the model does, and what follows."""

from contextlib import nullcontext, suppress
from typing import Any

import onnx_ir as ir
import torch

from harness.checks import advice
from harness.checks.outcome import Outcome
from harness.core.findings import Finding
from harness.core.scores import describe, worst_first
from harness.core.wording import listed
from harness.model import compat, tree
from harness.precision.stored import is_mostly_half, reads_quantized_weights
from harness.reference.trials import Reference
from harness.verdict.severity import graded
from harness.verdict.tolerance import Similar

_HALF = (torch.float16, torch.bfloat16)


def precision_of(graph: ir.Model, reference: Reference) -> str:
    """Only stored weights count. A stray cast, or rounded values kept as float32, is a fault, and
    a model that lowers its own precision is held to its own results."""
    is_quantized, is_half = reads_quantized_weights(graph), is_mostly_half(graph)
    if not (is_quantized or is_half):
        return "full"
    own = _OwnPrecision()
    own.note([weight.tensor for weight in reference.model.weights if weight.tensor.dim() > 1])
    try:
        reference.runner().run_watched([reference.model.call], own)
    except Exception:  # some operators refuse to be watched
        with suppress(Exception):
            (step,) = reference.runner().run_watched([reference.model.call], nullcontext())
            own.is_half |= any(value.dtype.itemsize == 2 for value in step.values.values())
    if is_quantized and not own.is_quantized:
        return "quantized"
    return "half" if is_half and not own.is_half else "full"


def state_the_measure(outcome: Outcome, similar: Similar) -> None:
    if not outcome.similarity:
        return
    worst = worst_first(outcome.similarity.values())
    figures = listed((f"{found.output} has {found}" for found in worst), 2)
    outcome.notes.append(f"judged as {similar.precision}: {figures}")
    outcome.notes.append(f"the least allowed is {describe(**vars(similar.least))}")
    if similar.is_quantized:
        outcome.rewrite(lambda f: f.with_rows(next=advice.PER_CHANNEL) if _is_wrong_value(f) else f)


def unpromised(finding: Finding) -> Finding:
    """For a quantized file on a generated input."""
    if not _is_wrong_value(finding):
        return finding
    why = "a quantizer promises nothing away from real data, so this is a warning"
    return graded(finding, "made-up input").with_rows(note=why)


def _is_wrong_value(finding: Finding) -> bool:
    return (finding.code, finding.severity) == ("value", "error")


class _OwnPrecision(compat.OperatorHook):
    def __init__(self) -> None:
        super().__init__()
        self.is_half = self.is_quantized = False

    def note(self, weights: list[torch.Tensor]) -> None:
        """Bytes that are all 0 or 1 are a mask."""
        as_bytes = (t.view(torch.uint8) for t in weights if t.element_size() == 1)
        self.is_quantized |= any((t > 1).any() for t in as_bytes)

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        self.is_quantized |= "quant" in str(operator)
        leaves = tree.leaves([args, result])
        self.is_half |= any(getattr(leaf, "dtype", None) in _HALF for _, leaf in leaves)
        return result
