"""The exporters."""

from harness.core.errors import unknown
from harness.core.job import Job
from harness.exporters.dynamo import DYNAMO
from harness.exporters.dynamo_export import LEGACY
from harness.exporters.exporter import Exporter, Settings
from harness.exporters.function import ExportFunction, exporter_of
from harness.exporters.torchscript import TORCHSCRIPT

EXPORTERS = {exporter.name: exporter for exporter in (DYNAMO, TORCHSCRIPT, LEGACY)}


def exporter_for(given: str | ExportFunction) -> Exporter:
    if callable(given):
        return exporter_of(given)
    if not isinstance(given, str) or given not in EXPORTERS:
        raise unknown("exporter", given, EXPORTERS)
    return EXPORTERS[given]


def settings_of(job: Job) -> Settings:
    remedies = job.recipe.steps if job.recipe else ()
    exporter = exporter_for(job.exporter)
    return Settings(exporter, job.opset, job.lift, job.export_options, remedies=remedies)
