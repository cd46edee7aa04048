"""What `fix` makes of an entry. It runs in the supervised child."""

import runpy
import tempfile
from pathlib import Path

from harness.core.errors import UsageError
from harness.fixing.run import fix_here
from harness.hunting.store.entry import FROM_PYTORCH, SCRIPT, CatalogueEntry
from harness.model.case import Case

NONE = "none found"
_SECONDS = 30


def remedy_for(entry: CatalogueEntry, folder: Path) -> str:
    script = folder / FROM_PYTORCH if (folder / FROM_PYTORCH).exists() else folder / SCRIPT
    names, export = runpy.run_path(str(script)), dict(entry.export)
    axes = export.pop("axes", None)
    case = Case(
        names["Model"]().eval(),
        names["example"],
        name=entry.cause.name,
        dynamic_shapes=axes and [{int(axis): n for axis, n in each.items()} for each in axes],
        samples=[names["inputs"]] * (names["inputs"] is not names["example"]),
    )
    with tempfile.TemporaryDirectory(prefix="onnx-parity-") as scratch:
        try:
            output = Path(scratch, "model.onnx")
            done = fix_here(output, _SECONDS, case, export | {"timeout": _SECONDS})
        except UsageError:
            return NONE
    return "; ".join(step.remedy for step in done.steps) or NONE
