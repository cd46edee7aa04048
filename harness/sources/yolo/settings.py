"""How Ultralytics exported a file, from its metadata and from its graph."""

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from harness.artifact.storage.reading import load_graph
from harness.core.errors import UsageError

_USUAL_SIDE, _USUAL_ROWS = 640, 300


@dataclass(frozen=True)
class Suppression:
    """Under the names that Ultralytics has for these arguments."""

    conf: float
    iou: float
    agnostic_nms: bool


@dataclass(frozen=True)
class YoloExport:
    """`shape` is that of the picture that it was traced on, and `free` are its dynamic axes. A file
    with `suppression`, or that is `end_to_end`, returns `rows` ranked boxes for each picture."""

    shape: tuple[int, ...] = (1, 3, _USUAL_SIDE, _USUAL_SIDE)
    free: tuple[int, ...] = ()
    rows: int = _USUAL_ROWS
    suppression: Suppression | None = None
    end_to_end: bool = False
    opset: int | None = None


def exported_as(file: Path) -> YoloExport:
    model = load_graph(file)
    pictures, notes = [*model.graph.inputs[:1]], model.metadata_props
    if not (pictures and model.graph.outputs and len(declared := pictures[0].shape or ()) == 4):
        raise UsageError(f"{file} takes no batch of images, so it is no export of a YOLO model.")
    try:
        sides = ast.literal_eval(notes.get("imgsz", str([_USUAL_SIDE] * 2)))
        traced = int(notes.get("batch", 1)), int(notes.get("channels", 3)), *map(int, sides)
        shape = [d if isinstance(d, int) else n for d, n in zip(declared, traced, strict=True)]
    except (ValueError, TypeError, SyntaxError) as error:
        raise UsageError(f"{file}: its metadata has no usable imgsz or batch: {error}") from None
    rows = [*(model.graph.outputs[0].shape or ())][1:2]
    suppression = _suppression(model)
    return YoloExport(
        tuple(shape),
        tuple(axis for axis, size in enumerate(declared) if not isinstance(size, int)),
        next((count for count in rows if isinstance(count, int)), _USUAL_ROWS),
        suppression,
        suppression is None and any(node.op_type == "TopK" for node in model.graph),
        model.opset_imports.get(""),
    )


def _suppression(model: ir.Model) -> Suppression | None:
    """The metadata does not have the thresholds."""
    node = next((node for node in model.graph if node.op_type == "NonMaxSuppression"), None)
    if node is None:
        return None
    tests = (_number(one.inputs[1]) for one in model.graph if one.op_type == "Greater")
    conf, iou = next((n for n in tests if n is not None), None), _number(node.inputs[3:4][0])
    if conf is None or iou is None:
        raise UsageError("The file's NMS is not as Ultralytics writes it. Write a Case for it.")
    behind: Any = [node.inputs[0]]
    for value in behind:  # boxes are moved apart by their class, which comes from an ArgMax
        if (maker := value and value.producer()) and maker.op_type != "Conv":
            behind += (one for one in maker.inputs if one not in behind)
            if maker.op_type == "ArgMax":
                return Suppression(conf, iou, False)
    return Suppression(conf, iou, True)


def _number(value: ir.Value | None) -> float | None:
    """The shortest decimal that gives it, which is what its user typed."""
    while value and (node := value.producer()) and node.op_type == "Cast":
        value = node.inputs[0]
    tensor = ir.convenience.get_const_tensor(value) if value else None
    return float(str(tensor.numpy().flat[0])) if tensor is not None and tensor.size == 1 else None
