"""What a runtime's error texts mean for a verdict."""

import re
from pathlib import Path

import onnx

from harness.core.errors import one_line
from harness.core.findings import Cause, Code, Finding
from harness.core.runtimes import OtherRuntime

_UNKNOWN_OPERATOR = re.compile(r"([\w.]+:\w+)\(-?\d+\) is not a registered function/op")
# A plugin that declines a node which the CPU lacks too leaves it with no provider at all.
_NO_KERNEL = re.compile(r"NOT_IMPLEMENTED|Provider type for .* is not set|requires f16")
_THEIR_SOURCE = re.compile(
    r"Exception from \S+:\d+: |OpenCV\([\w.-]+\) \S+:\d+: error: "
    r"|\[ ?[A-Z]+:\d+@[\d.]+\] global \S+ "
)
_OUT_OF_MEMORY = re.compile(
    "out of memory|Failed to allocate|ALLOC_FAILED|Available memory|bad_alloc|MemoryError"
)


def refusal(
    code: Code, doing: str, error: str, path: Path, other: OtherRuntime | None = None
) -> Finding:
    text = one_line(error.replace(str(path.absolute()), path.name))
    cause: Cause = (
        "no-kernel" if re.search(other.lacks if other else _NO_KERNEL, text) else "refused"
    )
    cause = "out-of-memory" if _OUT_OF_MEMORY.search(text) else cause
    if other:
        text = _THEIR_SOURCE.sub("", text)
        return Finding(code, "model", f"{other.title} failed {doing} the file: {text}", cause=cause)
    if code == "load-error" and (headline := _too_new(text, path)):
        finding = Finding(code, "model", headline, cause="too-new")
        return finding.with_rows(next="upgrade onnxruntime, or export with an older opset")
    if code == "load-error" and (missing := _UNKNOWN_OPERATOR.search(text)):
        headline = f"onnxruntime does not know the operator {missing[1]}"
        finding = Finding(code, "model", headline, cause="unknown-operator")
        return finding.with_rows(next="give its library as custom_ops=, or --custom-ops")
    return Finding(code, "model", f"onnxruntime failed {doing} the file: {text}", cause=cause)


def _too_new(text: str, path: Path) -> str | None:
    """onnxruntime buries a version that it cannot read in a paragraph."""
    is_opset = re.search(r"official released onnx opset|is under development", text)
    most = re.search(r"till opset (\d+)" if is_opset else r"max supported IR version: (\d+)", text)
    if not (is_opset or most):
        return None
    model = onnx.load(path, "protobuf", load_external_data=False)
    opsets = ", ".join(f"{o.domain or 'ai.onnx'} {o.version}" for o in model.opset_import)
    what = f"opset ({opsets})" if is_opset else f"IR version {model.ir_version} (opset {opsets})"
    limit = f", which reads up to {most[1]}" if most else ""
    return f"the file's {what} is too new for this onnxruntime{limit}"
