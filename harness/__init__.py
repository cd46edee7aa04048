"""Is this ONNX file still my model?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.artifact import Artifact
    from harness.attaching import attach_weights
    from harness.case import Case
    from harness.errors import ExportError, UsageError
    from harness.exporting import export
    from harness.findings import Finding
    from harness.repairing import repair
    from harness.report import Report, Result
    from harness.runner import verify
    from harness.strategy import input_strategy

__all__ = [
    "Artifact",
    "Case",
    "ExportError",
    "Finding",
    "Report",
    "Result",
    "UsageError",
    "attach_weights",
    "export",
    "input_strategy",
    "repair",
    "verify",
]

# Resolved on first use, so that the plugin and `--help` do not wait for torch.
_HOMES = {
    "Artifact": "artifact",
    "Case": "case",
    "ExportError": "errors",
    "Finding": "findings",
    "Report": "report",
    "Result": "report",
    "UsageError": "errors",
    "attach_weights": "attaching",
    "export": "exporting",
    "input_strategy": "strategy",
    "repair": "repairing",
    "verify": "runner",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(import_module(f"harness.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
