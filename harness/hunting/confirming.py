"""Running an entry's script in a fresh process, which alone makes it a confirmed fault."""

import os
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from harness.core.errors import without_colour
from harness.core.wording import without_folders
from harness.hunting.store.entry import SCRIPT, CatalogueEntry, NewEntry, Sight, write_entry

_SECONDS = 120
_MOST_LINES, _LONGEST_LINE = 12, 400
_EXCEPTION = re.compile(
    r"^[\w.]+(Error|Exception|Fail|Argument|Graph|Implemented)\b.*", re.M | re.S
)
_DECOMPOSING = "ConversionError: Failed to decompose the FX graph"
# It prints the line at which a script hangs or crashes, as a traceback would. The working
# directory may be a model's folder, so it is searched only for a function that the user named.
_RUN = (
    "import sys; here = [sys.path.pop(0)] if sys.path[0] == '' else []; "
    "import faulthandler, runpy; faulthandler.enable(); "
    "sys.path += here * ('resolve_name' in open(sys.argv[1], encoding='utf-8').read()); "
    f"faulthandler.dump_traceback_later({_SECONDS}, exit=True); "
    "runpy.run_path(sys.argv[1], run_name='__main__')"
)


class Run(NamedTuple):
    sight: Sight
    said: str
    in_decomposition: bool


def run_script(script: Path, python: Path | None = None) -> Run:
    """A script that fails before its last line shows something else than its fault."""
    with tempfile.TemporaryDirectory(prefix="onnx-parity-") as scratch:
        done = subprocess.run(
            [python or sys.executable, "-c", _RUN, script.absolute()],
            capture_output=True,
            env={**os.environ, "TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            check=False,
        )
        said = without_colour(done.stderr.decode(errors="replace")).replace(scratch, "")
    last_line = len(script.read_text("utf-8").rstrip().splitlines())
    shows = re.search(rf'{re.escape(script.name)}", line {last_line}\b', said)
    sight: Sight = "gone" if done.returncode == 0 else "shows" if shows else "unknown"
    gist = _gist(said) or f"The process ended with status {done.returncode}."
    return Run(sight, gist, _DECOMPOSING in said)


def confirmed(draft: NewEntry, folder: Path) -> CatalogueEntry | None:
    """Writes the entry to `folder` if one of its scripts shows the fault."""
    for files in draft.choices:
        with tempfile.TemporaryDirectory(prefix="onnx-parity-") as scratch:
            for name, content in files.items():
                Path(scratch, name).write_bytes(content)
            run = run_script(Path(scratch, SCRIPT))
        is_comparison = "Assertion" in run.said or not draft.entry.cause.is_silent
        if run.sight == "shows" and is_comparison:
            entry = replace(draft.entry, came=run.said, in_decomposition=run.in_decomposition)
            write_entry(entry, files, folder)
            return entry
    return None


def _gist(stderr: str) -> str:
    """The first exception, which is the innermost cause, with no paths of this machine."""
    first = re.split(r"\n\n(?:The above exception|During handling)", stderr)[0]
    found = _EXCEPTION.search(first.partition("Traceback (most recent call last)")[2])
    text = without_folders(found[0]) if found else ""
    return "\n".join(line[:_LONGEST_LINE] for line in text.strip().splitlines()[:_MOST_LINES])
