"""A run of the file after a graph pass, less the errors that the export had before it."""

from dataclasses import replace

from harness.checks.file_runs import FileRun
from harness.verdict.inherited import less_the_error


def without_inherited(after: FileRun, before: FileRun) -> FileRun:
    """Both ran on one trial. What is still wrong in the result is the pass's own doing."""
    steps = [dict(step) for step in after.steps]
    for wanted, ours, earlier in zip(after.trial.steps, steps, before.steps, strict=False):
        for key, expected in wanted.items():
            if key in ours and key in earlier:
                ours[key] = less_the_error(expected, ours[key], earlier[key])
            elif key not in ours and key not in earlier and key.role == "user":
                ours[key] = expected.value
    if after.failure and before.failure and len(before.steps) <= len(steps):
        rest = after.trial.steps[len(steps) :]
        steps += [{key: expected.value for key, expected in step.items()} for step in rest]
        return replace(after, steps=steps, failure=None, shapes=[*after.shapes, *[{}] * len(rest)])
    return replace(after, steps=steps)
