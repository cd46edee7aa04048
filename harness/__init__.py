"""Is this ONNX file still my model?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.api.attach import attach_weights
    from harness.api.export import export
    from harness.api.fix import fix
    from harness.api.kit import kit
    from harness.api.pipelines import compare_pipelines
    from harness.api.repair import repair
    from harness.api.strategy import input_strategy
    from harness.api.verify import verify
    from harness.api.watching import cases_of_script, record
    from harness.artifact.file import Artifact
    from harness.core.errors import ExportError, UsageError
    from harness.core.findings import Finding
    from harness.model.case import Case
    from harness.report.results import Report, Result
    from harness.sources.hub.cases import hf_case
    from harness.sources.yolo.cases import yolo_case

__all__ = [
    "Artifact",
    "Case",
    "ExportError",
    "Finding",
    "Report",
    "Result",
    "UsageError",
    "attach_weights",
    "cases_of_script",
    "compare_pipelines",
    "export",
    "fix",
    "hf_case",
    "input_strategy",
    "kit",
    "record",
    "repair",
    "verify",
    "yolo_case",
]

# Resolved on first use, so that the plugin and `--help` do not wait for torch.
_HOMES = {
    "Artifact": "artifact.file",
    "Case": "model.case",
    "ExportError": "core.errors",
    "Finding": "core.findings",
    "Report": "report.results",
    "Result": "report.results",
    "UsageError": "core.errors",
    "attach_weights": "api.attach",
    "cases_of_script": "api.watching",
    "compare_pipelines": "api.pipelines",
    "export": "api.export",
    "fix": "api.fix",
    "hf_case": "sources.hub.cases",
    "input_strategy": "api.strategy",
    "kit": "api.kit",
    "record": "api.watching",
    "repair": "api.repair",
    "verify": "api.verify",
    "yolo_case": "sources.yolo.cases",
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
