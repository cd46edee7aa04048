"""Searching for remedies until the file also passes on a seed that the search did not use."""

from dataclasses import replace
from typing import Any

from harness.core.job import Job
from harness.core.progress import step
from harness.core.recipe import Recipe
from harness.core.scores import THRESHOLDS
from harness.exporters.registry import EXPORTERS
from harness.fixing.attempts import Attempt, Attempts
from harness.fixing.result import FixResult, FixStep
from harness.fixing.search import Search, describe
from harness.fixing.steps import step_between, with_what_was_tried
from harness.pipeline.options import EXPORT_OPTIONS, with_ports

_ROUNDS = 3  # of a search and a check on a new seed


def mended(attempts: Attempts, job: Job, deadline: float) -> tuple[FixResult, Recipe | None]:
    """Its `path` is still among the attempts. A file that was only rewritten has no recipe."""
    search, given, seed, case = Search(attempts, deadline), job.onnx, job.seed, attempts.case
    recipe = Recipe(export={} if given else _asked_for(job))
    first = attempts.of(recipe, seed, given)
    for _ in range(_ROUNDS):
        found = search.run(recipe, seed, given)
        if found is None and given and (anew := _like_the_file(attempts, first)):
            recipe, given = anew, None
            search.tried.append("export anew:")
            found = search.run(recipe, seed, given)
        if found is None:
            break
        assert found.file is not None
        steps = _steps(search, found, first if job.onnx and not given else None)
        attempts.case, path = with_ports(case, found.recipe), found.file.path
        stored = None if given else replace(found.recipe, environment=found.report.environment)
        if job.precision in THRESHOLDS:  # the converted file is the one to verify
            return FixResult(found.report, path, steps), stored
        step("verifying the file on a new seed")
        last = {"seed": (seed := _next(seed)), "examples": job.examples or None, "diagnose": False}
        report = attempts.of_finished(path, last | ({} if given else {"bind": None}))
        if report.ok:
            return FixResult(report, path, steps), stored
        search.tried.append(f"on seed {seed} it fails: {str(report).splitlines()[0]}")
        recipe, attempts.options["examples"] = found.recipe, last["examples"]
    tried = [*search.tried, *filter(None, [search.why_stopped])]
    return FixResult(with_what_was_tried(first.report, first.fault, tried)), None


def _asked_for(job: Job) -> dict[str, Any]:
    """A function, or an option that JSON cannot hold, must be given again beside the recipe."""
    asked = {name: getattr(job, name) for name in EXPORT_OPTIONS}
    plain = {k: v for k, v in job.export_options.items() if isinstance(v, int | str | None)}
    return {k: v for k, v in (asked | {"export_options": plain}).items() if v and not callable(v)}


def _like_the_file(attempts: Attempts, first: Attempt) -> Recipe | None:
    """For an export with a given file's ports and opset. One in lower precision has no like."""
    eager = attempts.reference.latest
    if (
        eager is None
        or eager.behaviour.is_a_file
        or any(result.precision for result in first.report.results)
    ):
        return None
    is_new = (first.opset or 18) >= 18 and EXPORTERS["dynamo"].is_present()
    export = {"exporter": "dynamo" if is_new else "torchscript", "opset": first.opset}
    if first.file is None:
        return Recipe(export=export)
    model, schema = eager.model, first.file.schema
    export["lift"] = "state" if any(port.role == "state" for port in schema.inputs) else None
    inputs, outputs = (
        {port.source: port.name for port in ports if port.role == "user"}
        for ports in (schema.inputs, schema.outputs)
    )
    ports: dict[str, Any] = {
        "input_names": [inputs.get(s, model.input_names[s]) for s in model.call.tensors()],
        "output_names": [outputs.get(s, s) for s in eager.behaviour.outputs],
    }
    if model.case.dynamic_shapes is None:
        ports["dynamic_axes"] = {}
        for axis in model.axes:
            ports["dynamic_axes"].setdefault(axis.input, {})[str(axis.index)] = axis.symbol
    return Recipe(export=export, ports=ports)


def _steps(search: Search, found: Attempt, replaced: Attempt | None) -> tuple[FixStep, ...]:
    recipe = found.recipe
    steps = [step_between(search.without(recipe, r), found, r.fault, r) for r in recipe.steps]
    if replaced and replaced.fault:
        remedy = "export anew" + ", with the steps below, whose costs this includes" * bool(steps)
        steps.insert(0, step_between(replaced, found, describe(replaced.fault), remedy))
    return tuple(steps)


def _next(seed: int) -> int:
    return (seed + 1) % 2**63
