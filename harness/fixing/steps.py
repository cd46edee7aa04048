"""What each remedy cost, and what it changed of the file's interface."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from harness.core.findings import Finding
from harness.core.providers import moved_to_the_cpu
from harness.core.recipe import Remedy
from harness.core.schema import Port
from harness.core.wording import listed
from harness.fixing.attempts import Attempt
from harness.fixing.result import FixStep
from harness.report.results import Report
from harness.verdict.severity import strictly


def step_between(before: Attempt, after: Attempt, fault: str, remedy: Remedy | str) -> FixStep:
    changes = list(_changes(before, after))
    if before.file is None and isinstance(remedy, Remedy):
        changes += [f"the opset is {after.opset}"] * (remedy.kind == "opset")
    if before.nodes is None or before.bytes is None or not (after.nodes and after.bytes):
        return FixStep(fault, str(remedy), changes=tuple(changes))
    time = after.seconds / before.seconds if after.seconds and before.seconds else None
    growth = after.nodes - before.nodes, after.bytes - before.bytes
    return FixStep(fault, str(remedy), *growth, time, tuple(changes))


def _changes(before: Attempt, after: Attempt) -> Iterator[str]:
    assert after.file is not None
    if before.file and before.opset != after.opset:
        yield f"the opset is {after.opset}, and was {before.opset}"
    shares, later = (
        {r.provider: r.provider_share for r in a.report.results if r.provider_share is not None}
        for a in (before, after)
    )
    yield from filter(None, (moved_to_the_cpu(str(p), shares[p], later.get(p)) for p in shares))
    for side in ("inputs", "outputs"):
        new: Sequence[Port] = getattr(after.file.schema, side)
        plain = [port for port in new if port.role == "user"]
        old: Sequence[Port] = getattr(before.file.schema, side) if before.file else plain
        was, now = ({port.key: port for port in ports} for ports in (old, new))
        if added := [port.name for key, port in now.items() if key not in was]:
            yield f"new {side}: {', '.join(added)}"
        if gone := [port.name for key, port in was.items() if key not in now]:
            yield f"{side} that are gone: {', '.join(gone)}"
        kept = [(port, now[key]) for key, port in was.items() if key in now]
        if renamed := [f"{a.name} is {b.name}" for a, b in kept if a.name != b.name]:
            yield f"renamed {side}: {listed(renamed, 8)}"
        if [a.key for a, _ in kept] != [key for key in now if key in was]:
            yield f"the {side} are in another order"
        for a, b in kept if side == "inputs" else ():
            if _dynamic(a) != _dynamic(b):
                yield f"the dynamic axes of {b.name} are {_dynamic(b)}, and were {_dynamic(a)}"


def _dynamic(port: Port) -> list[int]:
    return [axis for axis, size in enumerate(port.shape or ()) if not isinstance(size, int)]


def with_what_was_tried(report: Report, fault: Finding | None, tried: Sequence[str]) -> Report:
    """On `fault`, which takes the place of its like; or else on the first error."""
    errors = [f for f in report.findings if f.severity == "error" and not f.known]
    unexplained = Finding(
        "export-error", "fix", "no file passed on a new seed", cause="not-written"
    )
    if not (fault := fault or next(iter(errors), unexplained if report.ok else None)):
        return report
    old = next((error for error in errors if error.identity == fault.identity), None)
    results = list(report.results)
    place = next((n for n, result in enumerate(results) if old in result.findings), 0)
    others = (finding for finding in results[place].findings if finding is not old)
    told = strictly(fault).with_rows(tried="\n".join(tried) or "no workaround fits")
    results[place] = results[place].with_findings([told, *others])
    return replace(report, results=tuple(results))
