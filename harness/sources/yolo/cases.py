"""`yolo_case`: from an Ultralytics checkpoint to its case."""

import importlib
import importlib.util
import os
import zipfile
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from harness.core.errors import UsageError, summarise
from harness.core.files import PathLike, as_path
from harness.core.progress import step
from harness.core.rules import BATCH, SIDES, Rule, SizeRule, Stated
from harness.core.threads import one_at_a_time
from harness.exporters.quiet import quiet
from harness.model.case import MADE_UP, Case, Fitting, changed
from harness.model.inputs.media import read_picture
from harness.model.isolation import isolated
from harness.sources.hub.signatures import with_signature
from harness.sources.yolo.pictures import letterboxed, ranked_boxes, raw_boxes
from harness.sources.yolo.settings import YoloExport, exported_as

_TASKS = "detect", "segment", "pose", "obb", "classify"
_AXES = {0: BATCH, 2: "height", 3: "width"}
# Or Ultralytics would install packages, and report its use.
_KEPT_TO_ITSELF = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}


class Predictions:
    """What `predict` reads of the model as it was trained: not fused, and not in export mode."""

    model: Any

    def forward(self, images: torch.Tensor) -> Any:
        head = vars(self.model[-1])
        before = dict(head)  # it keeps the anchors of the last size
        try:
            results = super().forward(images)  # type: ignore[misc]
        finally:
            head.update(before)
        return results[0] if isinstance(results, tuple) else results


@one_at_a_time()
def yolo_case(
    checkpoint: PathLike,
    *,
    onnx: PathLike | None = None,
    trust_remote_code: bool = False,
    samples: Sequence[Any] = (),
) -> Case:
    """The case of an Ultralytics YOLO model.

    Args:
        checkpoint: Its `.pt` file.
        onnx: The file that the case is to judge. Its size, dynamic axes and NMS are read from it.
        trust_remote_code: Must be True, since the checkpoint is a pickle, which can run any code.
        samples: Pictures, which are letterboxed.

    Raises:
        UsageError: If it is no such checkpoint, is not trusted, or Ultralytics is not installed.
    """
    path = as_path(checkpoint, "checkpoint")
    if not isinstance(samples, list | tuple):
        raise UsageError(f"samples must be a list of files, not {type(samples).__name__}.")
    _check(path, trust_remote_code is True)
    file = None if onnx is None else as_path(onnx, "onnx")
    exported = exported_as(file) if file else YoloExport()
    step(f"loading {path}")
    network, photo = _load(path)
    model = _as_exported(network, exported)
    preprocess = partial(letterboxed, exported.shape)
    example = torch.cat(preprocess(read_picture(photo)) * exported.shape[0])
    case = Case(
        model,
        (example,),
        name=path.stem,
        input_names=["images"],
        output_names=["output0", "output1"][: 1 + (network.task == "segment")],
        dynamic_axes={"images": {axis: _AXES[axis] for axis in exported.free if axis in _AXES}},
        samples=samples,
        domains={"images": (0, 1)},
        preprocess=preprocess,
        valid=_contract(network, exported),
    )
    fitting = _fitting(network, exported)
    return changed(case, fitted_to=file, fitting=fitting, example_label=MADE_UP)


def _check(path: Path, is_trusted: bool) -> None:
    if not path.is_file():
        raise UsageError(f"Cannot read {path}: no such file.")
    if not _names_ultralytics(path):
        raise UsageError(
            f"{path} is no checkpoint of Ultralytics. Build its model in a Python file, and name "
            "that: Case(model, args)."
        )
    if not is_trusted:
        raise UsageError(
            f"{path} is a pickle, which can run any code, so it was not opened. If you trust it, "
            "pass --trust-remote-code, or trust_remote_code=True."
        )
    if importlib.util.find_spec("ultralytics") is None:
        raise UsageError(f"{path} needs Ultralytics, which is under the AGPL. Install it yourself.")


def _names_ultralytics(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as pickle:
                return b"ultralytics.nn" in pickle.read(2**20)
    except (zipfile.BadZipFile, StopIteration, OSError):
        return False


def _load(path: Path) -> tuple[Any, Path]:
    """With a photo that comes with the library: a made-up picture has nothing to detect."""
    try:
        with isolated(), quiet(), mock.patch.dict(os.environ, _KEPT_TO_ITSELF):
            tasks, utils = (
                importlib.import_module(f"ultralytics.{n}") for n in ("nn.tasks", "utils")
            )
            network = tasks.load_checkpoint(path.absolute(), device="cpu")[0]
    except Exception as error:
        raise UsageError(f"Ultralytics cannot load {path}: {summarise(error)}") from error
    if network.task not in _TASKS:
        raise UsageError(f"{path} is for the task {network.task}. Write a Case for it.")
    return network.float().eval(), utils.ASSETS / "bus.jpg"


def _as_exported(network: Any, exported: YoloExport) -> Any:
    head = network.model[-1]
    head.shape = None
    if getattr(head, "one2one_cv2", None) is not None:
        network.end2end, head.max_det = exported.end_to_end, exported.rows
    model = with_signature(network, Predictions)
    if exported.suppression is None:
        return model
    head.xyxy = True
    arguments = SimpleNamespace(
        **asdict(exported.suppression),
        max_det=exported.rows,
        batch=exported.shape[0],
        dynamic=bool(exported.free),
        format="onnx",
        opset=exported.opset,
    )
    return importlib.import_module("ultralytics.engine.exporter").NMSModel(model, arguments).eval()


def _contract(network: Any, exported: YoloExport) -> list[Rule]:
    strides = [int(stride) for stride in network.stride]

    def has_enough_anchors(inputs: dict[str, Any]) -> bool:
        height, width = inputs["images"].shape[2:]
        return sum((height // n) * (width // n) for n in strides) >= exported.rows

    rules: list[Rule] = [SizeRule(SIDES, "%", max(strides))] * (2 in exported.free)
    if exported.suppression and 0 in exported.free:  # its loop over the pictures is written out
        rules.append(SizeRule(BATCH, "<=", exported.shape[0]))
    if exported.end_to_end and 2 in exported.free and len(strides) > 1:
        rules.append(Stated(f"at least {exported.rows} anchors", has_enough_anchors))
    return rules


def _fitting(network: Any, exported: YoloExport) -> Fitting:
    is_ranked = bool(exported.suppression or exported.end_to_end)
    has_boxes = network.task in _TASKS[:3]
    decode = partial(ranked_boxes if is_ranked else raw_boxes, dict(network.names))
    settings = asdict(exported.suppression) if exported.suppression else {}
    found = ", ".join(f"{name}={value}" for name, value in settings.items())
    return Fitting(
        notes=(f"NMS as the file has it: {found}",) * bool(found),
        has_ranked_rows=is_ranked,
        boxes=decode if has_boxes else None,
    )
