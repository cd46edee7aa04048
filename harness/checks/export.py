"""The `export` check: there is a valid file, and each of its inputs can be fed."""

from collections.abc import Iterator
from difflib import get_close_matches

from harness.checks.observed import Observed
from harness.checks.outcome import Outcome
from harness.core.findings import Finding
from harness.core.schema import UNMATCHED, Schema
from harness.model.behaviour import Behaviour
from harness.verdict.severity import graded
from harness.verdict.tolerance import Tolerances

_FORGOTTEN = "training-mode: the other checks compare the file with the model after eval()"


def check_export(seen: Observed, tolerances: Tolerances) -> Outcome:
    exported = seen.exported
    outcome = Outcome([*exported.findings], exported.skipped, [*exported.notes])
    if exported.artifact and seen.model.is_fake:
        outcome.findings += _check_ports(seen.schema, seen.behaviour)
    if exported.artifact:
        outcome.findings += _check_configured(seen.schema, seen.model.case.fitting.configured_ports)
    if what := seen.model.case.fitting.forgotten_mode:
        finding = Finding("value", "mode", f"at the export, {what}", cause="training-mode")
        outcome.add(finding.with_rows(cause=_FORGOTTEN, next="call model.eval() before the export"))
    # What the checker says of a file from elsewhere is no proof against it, if the file runs.
    is_given = seen.setup.producer.given and not exported.before and not seen.model.is_fake
    if is_given and exported.artifact and any(map(_is_refusal, outcome.findings)) and seen.loads:
        note = "onnxruntime loads it even so, and other runtimes may not"
        outcome.rewrite(
            lambda f: graded(f, "loads anyway").with_rows(note=note) if _is_refusal(f) else f
        )
    return outcome


def _is_refusal(finding: Finding) -> bool:
    return finding.code == "invalid-model"


def _check_configured(schema: Schema, names: frozenset[str]) -> Iterator[Finding]:
    own = [port.name for port in (*schema.inputs, *schema.outputs)]
    for name in sorted(names.difference(own)):
        text = f'its configuration asks for "{name}", and the file has no such input or output'
        like = get_close_matches(name, [other for other in own if other not in names], 1)
        yield Finding("name", name, text, cause="not-as-configured").with_rows(
            next=f'write "{like[0]}" in the configuration, or rename that in the file'
            if like
            else None
        )


def _check_ports(schema: Schema, behaviour: Behaviour) -> Iterator[Finding]:
    """What the schema alone shows, for a file that cannot be run."""
    returned = {port.source for port in schema.outputs if port.role == "user"}
    for source in behaviour.outputs:
        if not {source, source.rpartition(".")[0]} & (returned - {""}):  # a sequence holds several
            yield Finding(
                "missing-output", source, f"the file does not return {source}", cause="not-returned"
            )
    for port in schema.outputs:
        if port.key == UNMATCHED:
            text = f'the model has nothing like the output "{port.name}"'
            yield graded(Finding("name", port.name, text, cause="extra-output"))
    for key in schema.dropped:
        text = f"the model writes to {key.source}, and the file drops the change"
        finding = Finding("state", key.source, text, cause="dropped-state")
        yield finding.with_rows(next='export with lift="state"')
