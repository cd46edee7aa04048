"""Our readers on damaged files, drawn by a seed. benchmarks/robustness.py draws many."""

import io
import json
import random
import re
import shutil
from pathlib import Path
from unittest import mock

import onnx
import onnx_ir as ir
import onnxruntime
import torch
from safetensors.torch import save_file

from harness import Case, Report, UsageError, export, verify
from harness.artifact import graphs
from harness.artifact.checkpoints.reading import read_checkpoint
from harness.artifact.file import Record
from harness.artifact.storage.reading import load_graph
from harness.core.project import find_project
from harness.core.schema import UNMATCHED
from harness.report.bundle import folder as bundle
from harness.report.changes import compare_reports
from harness.report.known import load_known_faults
from harness.report.render import html, markdown, text
from harness.report.render.grid import by_version

STORED = Path(__file__).parent / "stored/released"
SCRAPS = [
    b"null",
    b"[]",
    b"{}",
    b"-1",
    b"1e999",
    b'""',
    b"true",
    b"[[1]]",
    b'"\\ud800"',
    b"9" * 400,
]
TOKEN = re.compile(rb'"[^"\n]*"|-?\d[\d.]*|null|true|false|\[\]')
PROJECT = """[tool.onnx-parity]
cases = ["a.py"]
modes = ["real", "fake"]
examples = 32
[tool.onnx-parity.case.net]
thresholds = { cosine = 0.99 }
"""


def damage(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 8])):
        at, kind = rng.randrange(len(data) + 1), rng.randrange(8)
        if kind == 0:
            del data[at:]
        elif kind == 1:
            del data[at : at + rng.randrange(1, 20)]
        elif kind == 2:
            data[at:at] = rng.choice([rng.randbytes(3), b"\xff" * 10, data[at : at + 40]])
        elif kind < 6 or not (tokens := [m.span() for m in TOKEN.finditer(data)]):
            data[at : at + 1] = rng.choice([rng.randbytes(1), b"\0", b"\x7f", b"\x01"])
        else:
            data[slice(*rng.choice(tokens))] = rng.choice(SCRAPS)
    return bytes(data)


def _read_model(path):
    """With every initializer on the streamed path. It must be what protobuf itself reads."""
    with mock.patch("harness.artifact.storage.framing.STREAMED_BYTES", 64):
        model = load_graph(path)
    Record.read_from(model)
    for value in (*model.graph.inputs, *model.graph.outputs):
        graphs.port(value, UNMATCHED)
    stored = {
        t.name: t.raw_data for t in onnx.load(path, load_external_data=False).graph.initializer
    }
    for name, value in model.graph.initializers.items():
        if isinstance(value.const_value, ir.LazyTensor):
            assert value.const_value.tobytes() == stored[name]


def _read_checkpoint(path):
    for tensor in filter(None, read_checkpoint(path)[0].tensors.values()):
        assert sum(piece.size for piece in tensor.pieces()) == torch.Size(tensor.shape).numel()


def _read_report(path):
    reports = {path: (report := Report.load(path))}
    columns = by_version(reports)
    changes = markdown.changes(compare_reports(report, Report(())))
    assert [str(report), html.page(columns), *text.summary(report.results), *changes]
    assert [*markdown.cases(columns), *markdown.totals(columns)]


def originals(folder):
    """By kind: a sound file, and its reader."""
    case = Case(torch.nn.Linear(8, 4), torch.ones(2, 8))
    export(case, folder / "model.onnx", exporter="torchscript", lift="state")
    save_file(case.model.state_dict(), folder / "weights.safetensors")
    torch.save(case.model.state_dict(), folder / "weights.pt")
    index = {"weight_map": dict.fromkeys(case.model.state_dict(), "shard.safetensors")}
    shutil.copy(folder / "weights.safetensors", folder / "shard.safetensors")
    (folder / "index.json").write_text(json.dumps(index))
    (folder / "pyproject.toml").write_text(PROJECT)
    for name in ("report.json", "known_faults.toml", "bundle/bundle.json"):
        shutil.copy(STORED / name, folder)
    readers = {
        "model.onnx": _read_model,
        **dict.fromkeys(("weights.safetensors", "weights.pt", "index.json"), _read_checkpoint),
        "pyproject.toml": lambda path: find_project(path.parent),
        "report.json": _read_report,
        "known_faults.toml": load_known_faults,
        "bundle.json": lambda path: bundle.read(path.parent),
    }
    return {name: ((folder / name).read_bytes(), read) for name, read in readers.items()}


def outcome(seed, folder, sound):
    """Anything but a reading or a UsageError is raised."""
    name = list(sound)[seed % len(sound)]
    data, read = sound[name]
    (folder / name).write_bytes(damage(data, random.Random(seed)))
    try:
        read(folder / name)
    except UsageError:
        return "refused"
    return "read"


def verdict_on_model(seed, folder, sound):
    """The whole of `verify` on a damaged model. One that passes must load in onnxruntime alone."""
    (path := folder / "model.onnx").write_bytes(damage(sound["model.onnx"][0], random.Random(seed)))
    layer = torch.nn.Linear(8, 4)
    layer.load_state_dict(torch.load(io.BytesIO(sound["weights.pt"][0])))
    try:
        options = {"examples": 0, "isolate": False, "providers": ["cpu"], "diagnose": False}
        report = verify(Case(layer, torch.ones(2, 8)), onnx=path, **options)
    except UsageError:
        return "refused"
    assert not report.ok or onnxruntime.InferenceSession(path)
    return "passed" if report.ok else "failed"
