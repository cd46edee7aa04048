"""Where in the model an export failed."""

import re
import traceback
from collections.abc import Iterator
from contextlib import suppress

from harness.core.findings import Finding
from harness.diagnose import tape
from harness.diagnose.context import DiagnosisContext
from harness.diagnose.culprit import Origin, origin_at, users_frame

_UNDECIDED = re.compile("Could not guard on data-dependent expression")


def origins_of_failed_export(bench: DiagnosisContext, finding: Finding) -> Iterator[Origin]:
    """The model's line in the exporter's traceback, or else where it uses the operator."""
    text = finding.headline
    error = bench.unoptimised().error if bench.settings else None
    while error is not None:
        frames = traceback.extract_tb(error.__traceback__)
        inside = next((i for i, frame in enumerate(frames) if frame.name == "forward"), None)
        if inside is not None:
            frame = users_frame((f.filename, f.lineno or 0, f.name) for f in frames[inside:])
            if frame and frame[2] != "<lambda>":
                yield origin_at(frame, None, None)
        text, error = f"{text} {error}", error.__cause__
    named = {f"aten.{name.strip('_')}" for name in re.findall(r"aten[.:]+(\w+)", text)[:1]}
    with suppress(Exception):
        records = tape.record(bench.reference, [bench.reference.model.call], False) if named else []
        yield from (entry.origin for entry in records if entry.origin.operator in named)


def has_met_a_branch(bench: DiagnosisContext) -> bool:
    """Whether the exporter gave up at a condition on the values of a tensor."""
    error = bench.unoptimised().error if bench.settings else None
    while error is not None and not _UNDECIDED.search(str(error)):
        error = error.__cause__
    return error is not None
