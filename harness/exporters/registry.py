"""The exporters."""

from harness.core.errors import UsageError, unknown
from harness.core.job import Job
from harness.core.migrations import OLD_NAME, RENAMED
from harness.exporters.dynamo import DYNAMO
from harness.exporters.dynamo_export import DYNAMO_EXPORT
from harness.exporters.exporter import Exporter, Settings
from harness.exporters.function import ExportFunction, exporter_of
from harness.exporters.torchscript import TORCHSCRIPT
from harness.exporters.transformers_onnx import TRANSFORMERS

EXPORTERS = {
    exporter.name: exporter for exporter in (DYNAMO, TORCHSCRIPT, DYNAMO_EXPORT, TRANSFORMERS)
}


def exporter_for(given: str | ExportFunction) -> Exporter:
    if callable(given):
        return exporter_of(given)
    if given == OLD_NAME:
        raise UsageError(RENAMED)
    if not isinstance(given, str) or given not in EXPORTERS:
        raise unknown("exporter", given, EXPORTERS)
    return EXPORTERS[given]


def settings_of(job: Job) -> Settings:
    remedies = job.recipe.steps if job.recipe else ()
    exporter = exporter_for(job.exporter)
    return Settings(exporter, job.opset, job.lift, job.export_options, remedies=remedies)
