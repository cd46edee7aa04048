"""The `export` check: the exporter wrote a file that is valid ONNX."""

from collections.abc import Iterator
from pathlib import Path

import onnx

from harness.errors import one_line
from harness.findings import Finding


def check_valid(path: Path) -> Iterator[Finding]:
    try:
        onnx.checker.check_model(path, full_check=True)
    except Exception as error:
        yield Finding(
            "invalid-model", "model", f"onnx.checker refuses the file: {one_line(str(error))}"
        )
