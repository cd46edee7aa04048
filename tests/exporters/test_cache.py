"""A reused export is the file that a new one would be, and any change makes a new one."""

import copy
import os
import stat
from unittest import mock

import pytest
import torch
from torch import nn

from harness import Case, UsageError
from harness.exporters import cache
from harness.exporters.producers import Export
from harness.exporters.registry import settings_of
from harness.model.behaviour import observe
from harness.model.loading import load
from harness.pipeline.options import job_for
from tests.support import check, result

SCALE = 2.0
X = torch.linspace(-1, 1, 8).view(2, 4)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.drop = nn.Linear(4, 4), nn.Linear(4, 4), nn.Dropout(0.5)
        self.second.load_state_dict(self.first.state_dict())
        self.register_buffer("shift", torch.ones(4), persistent=False)
        self.table, self.bound, self.act = torch.arange(4.0), 0.0, torch.tanh

    def forward(self, x):
        x = self.act(self.second(self.first(x))) * SCALE
        return self.drop(x + self.shift + self.table).clamp(min=self.bound)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_PARITY_HOME", str(tmp_path))
    monkeypatch.setenv(cache.LIMIT, "1")
    monkeypatch.delenv("ONNX_PARITY_PLAIN_EXPORT", raising=False)
    monkeypatch.setattr(cache, "_FEWEST_NODES", 0)
    return tmp_path / "exports"


@pytest.fixture
def exported(tmp_path_factory):
    def export(model, args=(X,), options=(), reuses=True, **of_the_case):
        loaded, path = (
            load(Case(model, args, **of_the_case)),
            tmp_path_factory.mktemp("e") / "m.onnx",
        )
        producer = Export(settings_of(job_for(dict(options))), reuses=reuses)
        notes = producer.produce(loaded, observe(loaded), "real", path).notes
        return cache.REUSED in notes, path.read_bytes()

    return export


def test_the_same_model_gets_the_same_bytes_whatever_the_examples_values(exported, folder):
    model = Net().eval()
    plain = exported(model, reuses=False)[1]
    assert exported(model) == (False, plain)
    assert exported(copy.deepcopy(model), (X + 1,)) == (True, plain)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def tie(model):
    model.second.weight = model.first.weight


def one_ulp(model):
    model.first.weight.data[3, 3] = torch.nextafter(
        model.first.weight.data[3, 3], torch.tensor(9.0)
    )


def renamed(model):
    model.alias = model.first


OF_THE_MODEL = [
    tie,
    one_ulp,
    renamed,
    lambda model: model.shift.add_(1),
    lambda model: model.table.add_(1),
    lambda model: setattr(model, "bound", -0.0),
    lambda model: setattr(model, "act", torch.sigmoid),
    lambda model: model.drop.train(),
    lambda model: model.first.register_forward_hook(lambda module, args, result: result + 1),
]
OF_THE_REST = [
    {"args": (X[:1],)},
    {"input_names": ["in"]},
    {"output_names": ["out"]},
    {"dynamic_shapes": ({0: "batch"},)},
    {"options": {"opset": 18}},
    {"options": {"lift": "all"}},
    {"options": {"export_options": {"optimize": False}}},
]


def test_no_change_gets_a_stale_file(exported, monkeypatch):
    model = Net().eval()
    exported(model)
    for number, change in enumerate(OF_THE_MODEL):
        change(other := copy.deepcopy(model))
        assert not exported(other)[0], number
    for change in OF_THE_REST:
        assert not exported(model, **change)[0], change
    assert not exported(model, dynamic_shapes=({0: "rows"},))[0]
    assert not exported(copy.deepcopy(model).double(), (X.double(),))[0]
    with monkeypatch.context() as patches:
        patches.setitem(globals(), "SCALE", 3.0)
        assert not exported(model)[0]
    with mock.patch(
        "harness.exporters.internals.captured._libraries", return_value="a new release"
    ):
        assert not exported(model)[0]
    assert exported(model)[0]


def test_nothing_is_reused_while_the_exporter_has_someone_elses_code(exported):
    from onnxscript import optimizer

    exported(model := Net().eval())
    with mock.patch.object(optimizer, "optimize", lambda model, **options: model):
        assert not exported(model)[0]
    own = {torch.ops.aten.tanh.default: lambda x: x}
    assert not any(exported(model, translations=own)[0] for _ in range(2))


def test_a_custom_operator_is_never_reused(exported):
    with torch.library._scoped_library("cached", "DEF") as library:
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", lambda x: x * 2, "CompositeImplicitAutograd")
        (model := Net().eval()).act = lambda x: torch.ops.cached.twice(x)
        assert not any(exported(model)[0] for _ in range(2))


@pytest.mark.parametrize("name", ["m.onnx", "entry.json"])
def test_a_damaged_entry_is_made_again(exported, folder, name):
    plain = exported(model := Net().eval())[1]
    (file,) = folder.glob(f"*/{name}")
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert exported(model) == (False, plain)
    assert exported(model) == (True, plain)


def test_a_file_that_is_changed_in_place_afterwards_is_not_reused(exported, tmp_path_factory):
    before = {*tmp_path_factory.getbasetemp().glob("e*/m.onnx")}
    _, right = exported(model := Net().eval())
    (path,) = {*tmp_path_factory.getbasetemp().glob("e*/m.onnx")} - before
    path.write_bytes(right.replace(b"Tanh", b"Sinh"))
    assert exported(model) == (False, right)


def test_the_entry_that_was_unused_for_longest_makes_room(exported, folder, monkeypatch):
    first, second, third = (Net().eval() for _ in range(3))
    size = len(exported(first)[1])
    monkeypatch.setenv(cache.LIMIT, str(2.5 * size / 2**30))
    exported(second)
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    assert exported(first)[0]
    exported(third)
    assert [exported(model)[0] for model in (first, third, second)] == [True, True, False]


def test_the_report_says_so_and_there_is_a_switch(monkeypatch):
    case = Case(Net().eval(), (X,))
    said = [result(check(case, cache=on), "export").reason for on in (True, True, False)]
    assert said == [None, cache.REUSED, None]
    monkeypatch.setenv(cache.LIMIT, "4 GB")
    with pytest.raises(UsageError, match=cache.LIMIT):
        check(case)
