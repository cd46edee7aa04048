"""`record` and `cases_of_script`: cases with no glue code."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from torch import nn

from harness.core.errors import UsageError, summarise
from harness.core.files import PathLike
from harness.model.case import Case
from harness.sources.watching.calls import Calls, recording
from harness.sources.watching.scripts import Script, ScriptError, written_by


def record(model: nn.Module) -> AbstractContextManager[Calls]:
    """Watch the calls of `model` in a `with` block. Then `calls.case()` gives their Case.

    It has an example, samples, a dynamic axis for each size that varied, and feedback where an
    output came back as an input.

    Args:
        model: An eager nn.Module, which the block calls as `model(...)`.
    """
    return recording(model)


def cases_of_script(
    script: PathLike, arguments: Sequence[str] = (), module: bool = False, cwd: PathLike = "."
) -> list[Case]:
    """Run an export script, and give a Case for each ONNX file that it leaves.

    Args:
        script: A Python file, or with `module` the name of a module.
        arguments: Its command line.
        module: True runs it as `python -m` does.
        cwd: The folder to run it in.

    Raises:
        UsageError: If the script fails, exports nothing, or leaves a file that has no model.
    """
    home = Path.cwd()
    os.chdir(cwd)
    try:
        with tempfile.TemporaryDirectory(prefix="onnx-parity-") as folder:
            files = written_by(Script(str(script), arguments, module), Path(folder))
    except ScriptError as failed:
        cause = failed.__cause__ or failed
        raise UsageError(f"{script} failed: {summarise(cause)}") from cause
    finally:
        os.chdir(home)
    for file in (file for file in files if file.case is None):
        raise UsageError(f"{file.path} cannot be checked: {file.why_not}")
    return [file.case for file in files if file.case]
