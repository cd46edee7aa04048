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
    from harness.hub.cases import hf_case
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
    "hf_case",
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
    "hf_case": "hub.cases",
    "input_strategy": "strategy",
    "repair": "repairing",
    "verify": "runner",
}
HOW_TO_ENABLE = 'Add this line to your root conftest.py: pytest_plugins = ["harness.plugin"]'


def __getattr__(name: str) -> Any:
    if name in ("parity", "parity_case", "parity_export", "parity_provider"):
        # Python would replace the text of an AttributeError with its own.
        raise ImportError(f"{name} is a pytest fixture, so it needs no import. {HOW_TO_ENABLE}")
    if name not in _HOMES:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(import_module(f"harness.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
