"""onnxruntime's error texts, read here and nowhere else."""

import re
from pathlib import Path

import onnx

from harness.core.errors import one_line
from harness.core.findings import Code, Finding


def refusal(code: Code, doing: str, error: str, path: Path) -> Finding:
    text = one_line(error.replace(str(path.absolute()), path.name))
    if code == "load-error" and (headline := _too_new(text, path)):
        finding = Finding(code, "model", headline, cause="too-new")
        return finding.with_rows(next="upgrade onnxruntime, or export with an older opset")
    headline = f"onnxruntime failed {doing} the file: {text}"
    return Finding(
        code, "model", headline, cause="no-kernel" if "NOT_IMPLEMENTED" in text else None
    )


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
