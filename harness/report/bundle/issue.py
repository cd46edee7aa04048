"""The text of a bug report for the project that is to blame."""

from collections.abc import Mapping
from typing import Any

from harness.core.findings import Finding
from harness.core.runtimes import OTHER_RUNTIMES
from harness.report.render.markdown import block, span
from harness.report.results import Result

_OWNERS = {
    "eager": "PyTorch",
    "export": "whoever wrote the exporter",
    "capture": "PyTorch (`torch.export` or `torch.jit.trace`)",
    "translate": "PyTorch's ONNX exporter, or onnxscript for an operator of the dynamo exporter",
    "optimize": "onnxscript's optimizer, or PyTorch for the TorchScript exporter",
    "runtime-opt": "onnxruntime",
    "runtime": "onnxruntime",
}


def what_it_holds(has_file: bool) -> str:
    return f"holds {'the weights of the model, and ' * has_file}its real or generated inputs"


def issue_text(
    result: Result,
    finding: Finding,
    versions: Mapping[str, Any],
    code: str | None,
    has_file: bool,
    has_node: bool,
) -> str:
    operator = finding.diagnosis and finding.diagnosis.operator
    where = f" in {span(operator)}" if operator else ""
    other = OTHER_RUNTIMES.get(result.runtime or "")
    owners = _OWNERS | ({"runtime": other.project} if other else {})
    needs = f"onnx and {other.title}" if other else "numpy and onnxruntime"
    parts = [
        f"# ONNX export: {finding.code} bug{where}, stage {finding.stage or 'undecided'}",
        f"For: {owners.get(finding.stage or '', 'undecided; see the stage below')}.",
        "## What happens",
        block(f"{result.label}: {finding.message}"),
    ]
    if code:
        parts += ["## The model's code", block(code, "py")]
    if has_file:
        steps = "python repro.py" + ("\npython node/repro.py  # the node alone" if has_node else "")
        parts += [
            "## To reproduce",
            "The attached folder has the ONNX file, its inputs and the results of eager PyTorch. "
            f"With {needs} installed, this exits 1 while the bug is there:",
            block(steps, "sh"),
        ]
    parts += ["## Before you post this", f"The folder {what_it_holds(has_file)}."]
    parts += ["## Versions", block("\n".join(f"{k}: {v}" for k, v in versions.items() if v))]
    return "\n\n".join(parts) + "\n"
