"""Files that another tool has exported: their ports, and the parts that a folder of them has."""

import re
from collections.abc import Iterable
from pathlib import Path

from harness.artifact import graphs
from harness.artifact.attention import kernels_of
from harness.artifact.storage.reading import load_graph
from harness.core.errors import UsageError
from harness.core.schema import UNMATCHED, Port
from harness.sources.hub import genai


class Ports(dict[str, Port]):
    """A file's inputs by name. Those that its `genai` configuration names get their usual ones."""

    def __init__(self, file: Path) -> None:
        graph, self.genai = load_graph(file), genai.config_of(file)
        names = self.genai.usual_names if self.genai else {}
        inputs, outputs = (
            {names.get(str(v.name), str(v.name)): graphs.port(v, UNMATCHED) for v in values}
            for values in (graphs.fed_inputs(graph), graph.graph.outputs)
        )
        super().__init__(inputs)
        self.outputs, self.kernels = [*outputs], kernels_of(graph)
        self.rooms = {names.get(name, name): room for name, room in self.kernels.rooms.items()}
        self.output_shapes = {name: port.shape or () for name, port in outputs.items()}

    def outputs_under(self, container: str) -> list[str]:
        return [name for name in self.outputs if name.partition(".")[0] == container]


def files_in(folder: Path, parts: Iterable[str]) -> dict[str, Path]:
    """By name, the files of these parts with their variants, such as `model_quantized.onnx`.

    They lie in the folder or in its `onnx` folder, or each as `model.onnx` in a folder of its own.
    """
    return _sorted_out(folder, [*parts])[0]


def strays_in(folder: Path, parts: Iterable[str]) -> dict[str, Path]:
    """The other ONNX files beside those."""
    return _sorted_out(folder, [*parts])[1]


def _sorted_out(folder: Path, parts: list[str]) -> tuple[dict[str, Path], dict[str, Path]]:
    if "model" in parts and (config := genai.config_in(folder)):
        return {"model": config.file}, {}
    is_part = re.compile(f"({'|'.join(map(re.escape, parts))})($|[_.-])", re.IGNORECASE).match
    for home in (folder, folder / "onnx"):
        files = {f.stem: f for f in sorted(home.glob("*")) if f.suffix.lower() == ".onnx"}
        files |= {part: f for part in parts if (f := home / part / "model.onnx").is_file()}
        files = {re.sub(r"^\W|[^\w.-]", "_", name): file for name, file in files.items()}
        if found := {name: file for name, file in files.items() if is_part(name)}:
            return found, {name: file for name, file in files.items() if name not in found}
    raise UsageError(f"{folder} has none of {', '.join(f'{part}.onnx' for part in parts)}.")
