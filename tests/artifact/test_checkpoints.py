"""Checkpoints as people save them, attached to a fake export."""

import argparse
import json
import random

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from harness import Case, UsageError, attach_weights, export
from tests.support import check, module, read

IDS = torch.tensor([[1, 2, 3]])
UNFOLDED = {"mode": "fake", "export_options": {"optimize": False}}


class Tiny(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Embedding(20, 8), nn.Linear(8, 8), nn.Linear(8, 8))
        self.head = nn.Linear(8, 20, bias=False)
        self.head.weight = self.body[0].weight

    def forward(self, ids):
        return self.head(self.body(ids))


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return export(Case(Tiny, IDS), tmp_path_factory.mktemp("bare") / "m.onnx", **UNFOLDED)


@pytest.fixture
def state():
    return {name: tensor.clone() for name, tensor in Tiny().state_dict().items()}


@pytest.fixture
def attach(bare, tmp_path):
    return lambda checkpoint, **options: attach_weights(
        bare, checkpoint, tmp_path / "out.onnx", **options
    )


def assert_holds(artifact, state):
    graph = onnx.load(artifact.path).graph
    names = [tensor.name for tensor in graph.initializer if tensor.name in state]
    assert len(names) == 5
    for name in names:
        np.testing.assert_array_equal(read(graph, name), state[name].numpy(), strict=True)


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def other(state):
    return {name: tensor + 1 for name, tensor in state.items()}


def without(state, *names):
    return {name: tensor for name, tensor in state.items() if name not in names}


def saved(value, path, **options):
    (save_file if path.suffix == ".safetensors" else torch.save)(value, path, **options)
    return path


def sharded(state, folder, suffix=".safetensors"):
    places = {name: f"part-{number % 2}{suffix}" for number, name in enumerate(state)}
    for shard in set(places.values()):
        saved({name: state[name] for name in state if places[name] == shard}, folder / shard)
    index = folder / f"weights{suffix}.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return index


def beside_others(state, folder):
    saved({"state": {}}, folder / "optimizer.pt")
    return saved(state, folder / "pytorch_model.bin").parent


FORMS = {
    "numpy": lambda state, _: {name: tensor.numpy() for name, tensor in state.items()},
    "pt": lambda state, folder: str(saved(state, folder / "a.pt")),
    "old_bin": lambda state, folder: saved(
        state, folder / "a.bin", _use_new_zipfile_serialization=False
    ),
    "safetensors": lambda state, folder: saved(state, folder / "a.safetensors"),
    "no_suffix": lambda state, f: saved(state, f / "a.safetensors").rename(f / "blob"),
    "index": sharded,
    "bin_index": lambda state, folder: sharded(state, folder, ".bin"),
    "index_folder": lambda state, folder: sharded(state, folder).parent,
    "trainer_folder": beside_others,
    "shards": lambda state, folder: [*sharded(state, folder).parent.glob("part-*")],
    "later_wins": lambda state, folder: [saved(other(state), folder / "a.pt"), state],
    "strided": lambda state, _: {name: t.t().contiguous().t() for name, t in state.items()},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form(attach, state, tmp_path, form):
    assert_holds(attach(FORMS[form](state, tmp_path)), state)


@pytest.mark.parametrize(
    ("save", "said"),
    [
        (lambda s: {"state_dict": s, "epoch": 3}, "without 'state_dict.'"),
        (lambda s: {"model": s, "optimizer": {"state": {0: {"step": torch.ones(())}}}}, "'model.'"),
        (lambda s: prefixed("module.", s), "without 'module.'"),
        (lambda s: {"model": prefixed("_orig_mod.module.", s)}, "'model._orig_mod.module.'"),
        (lambda s: {"state_dict": prefixed("net.backbone.", s)}, "'state_dict.net.backbone.'"),
        (lambda s: {k.replace("body.", "body._orig_mod."): v for k, v in s.items()}, "wrappers"),
        (lambda s: {k[5:]: v for k, v in s.items() if "body" in k}, "with 'body.' in front"),
        (lambda s: {"model": s, "state_dict": s}, "without"),
        (lambda s: without(s, "head.weight"), "a tied weight from one of its names"),
        (lambda s: s | {"body.1.mask": torch.ones(3)}, "does not read: body.1.mask"),
        (lambda s: s | prefixed("ema.", other(s)), "does not read: ema."),
        (lambda s: {name: t.double() for name, t in s.items()}, "float64 to float32 (rounded)"),
    ],
)
def test_what_is_adapted_is_said(attach, state, tmp_path, caplog, save, said):
    artifact = attach(saved(save(state), tmp_path / "a.pt"))
    assert_holds(artifact, state)
    assert said in "\n".join(artifact.notes)
    assert said in caplog.text


def test_nothing_adapted_nothing_said(attach, state):
    assert attach(state).notes == ()


def test_bfloat16_for_a_float32_graph(attach, state, tmp_path):
    narrow = {name: tensor.bfloat16() for name, tensor in state.items()}
    artifact = attach(saved(narrow, tmp_path / "a.safetensors"))
    assert_holds(artifact, {name: tensor.float() for name, tensor in narrow.items()})
    assert "bfloat16 to float32 (exactly)" in artifact.notes[0]


def test_one_alias_in_a_later_checkpoint_replaces_the_whole_tie(attach, state):
    table = torch.randn(20, 8)
    artifact = attach([state, {"body.0.weight": table}])
    assert_holds(artifact, state | {"body.0.weight": table, "head.weight": table})


def test_two_models_in_one_file_need_a_prefix(attach, state):
    both = {"model": other(state), "model_ema": state}
    with pytest.raises(UsageError, match=r"ambiguous: model\.\S+ and model_ema\.\S+ could each"):
        attach(both)
    assert_holds(attach(both, prefix="model_ema"), state)
    assert_holds(attach(both, prefix="model"), other(state))
    with pytest.raises(UsageError, match=r"No key that starts with 'ema\.'"):
        attach(both, prefix="ema")


@pytest.mark.parametrize(
    ("save", "match"),
    [
        (lambda s: [s, {"bias": torch.ones(8)}], r"bias could be body\.1\.bias or body\.2\.bias"),
        (lambda s: [s, {"teacher.body.1.bias": torch.ones(8)}], "may be stale"),
        (lambda s: without(s, "body.1.bias") | prefixed("ema.", s), r"body\.1\.bias is missing"),
        (lambda s: without(s, "body.1.bias") | {"old.body.1.bias": torch.ones(8)}, "is missing"),
        (lambda s: {k.replace("body", "decoder"): v for k, v in s.items()}, "is missing"),
        (lambda s: s | {"body.1.bias": torch.ones(8, dtype=torch.int8)}, r"is int8\[8\]"),
        (
            lambda s: s | {"body.1.bias": torch.ones(8, device="meta")},
            "not a dense tensor with data",
        ),
        (lambda s: s | {"body.1.bias": torch.ones(8).double() * 1e300}, "too large for float32"),
        (lambda s: [], "is empty"),
        (lambda s: 3, "got int"),
        (lambda s: "absent.pt", "no such file"),
    ],
)
def test_what_is_refused(attach, state, tmp_path, save, match):
    with pytest.raises(UsageError, match=match):
        attach(save(state))
    assert list(tmp_path.iterdir()) == []


def test_one_error_has_every_misfit_even_under_a_prefix(attach, state):
    state = without(state, "body.1.bias", "body.2.bias") | {"body.1.weight": torch.ones(3, 8)}
    with pytest.raises(UsageError) as raised:
        attach(prefixed("module.", state))
    for part in ("1.bias is missing", "2.bias is missing", "1.weight is float32[3, 8]", "[checkp"):
        assert part in str(raised.value)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def cut(path):
    path.write_bytes(path.read_bytes()[:-40])
    return path


def text(path, content):
    path.write_text(content)
    return path


def lacking_a_shard(state, folder):
    index = sharded(state, folder)
    (folder / "part-1.safetensors").unlink()
    return index


@pytest.mark.parametrize(
    ("make", "match"),
    [
        (lambda s, f: saved({"x": Trap(f / "ran"), **s}, f / "a.pt"), "weights_only=True"),
        (lambda s, f: saved({"args": argparse.Namespace()}, f / "a.pt"), "argparse.Namespace"),
        (lambda s, f: saved(torch.ones(3), f / "a.pt"), "holds a Tensor"),
        (lambda s, f: cut(saved(s, f / "a.pt")), "cut short"),
        (lambda s, f: cut(saved(s, f / "a.safetensors")), "cut short"),
        (lambda s, f: text(f / "a.bin", ""), "it is empty"),
        (lambda s, f: text(f / "a.bin", "version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        (lambda s, f: text(f / "config.json", "{}"), "weight_map"),
        (lambda s, f: text(f / "a.index.json", "{"), "not JSON"),
        (lacking_a_shard, "missing: 'part-1.safetensors'"),
        (lambda s, f: f, "has no .safetensors"),
        (lambda s, f: saved(s, f / "a.pt") and saved(s, f / "b.pt").parent, "a.pt, b.pt"),
    ],
)
def test_a_file_that_cannot_be_read(attach, state, tmp_path, make, match):
    with pytest.raises(UsageError, match=match):
        attach(make(state, tmp_path))
    assert not (tmp_path / "ran").exists()


def test_the_checkpoint_is_never_overwritten(bare, state, tmp_path):
    path = saved(state, tmp_path / "a.safetensors")
    with pytest.raises(UsageError, match="it is an input"):
        attach_weights(bare, path, path)
    assert_holds(attach_weights(bare, path, tmp_path / "m.onnx"), state)


def test_a_file_from_before_the_computed_buffers_still_attaches(bare, state, tmp_path):
    model = onnx.load(bare.path)
    (entry,) = (entry for entry in model.metadata_props if entry.key == "onnx_parity")
    entry.value = json.dumps(without(json.loads(entry.value), "unsaved", "computed"))
    onnx.save(model, tmp_path / "old.onnx")
    assert_holds(attach_weights(tmp_path / "old.onnx", state, tmp_path / "new.onnx"), state)


def test_a_folded_graph_is_refused(tmp_path):
    model = nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2)).eval()
    folded = export(Case(model, torch.randn(1, 2, 3, 3)), tmp_path / "m.onnx", "torchscript")
    with pytest.raises(UsageError, match="may have been folded"):
        attach_weights(folded, model.state_dict(), tmp_path / "out.onnx")


def with_buffers(make):
    def build():
        linear = nn.Linear(4, 4)
        model = module(lambda self, x: self.linear(x) * sum(self.buffers()), linear=linear)
        for name, tensor in make(linear).items():
            model.register_buffer(name, tensor, persistent=name == "saved")
        return model

    return build


def filled_in_steps():
    table = torch.empty(2, 4)
    table[0], table[1] = torch.arange(4.0).sin(), 2.0
    return table.mul_(3).t()[:, 0]


def test_what_the_constructor_computes_travels_in_the_file(tmp_path):
    build = with_buffers(
        lambda _: {
            "inv_freq": 1 / 10000 ** (torch.arange(0, 8, 2).float() / 8),
            "listed": torch.tensor([1.0, 2.0, 3.0, 4.0]),
            "from_numpy": torch.from_numpy(np.linspace(0, 1, 4)).float(),
            "stepwise": filled_in_steps(),
        }
    )
    x, model = torch.randn(2, 4), build()
    bare = export(Case(build, x), tmp_path / "bare.onnx", **UNFOLDED)
    assert {port.source for port in bare.schema.inputs} == {"x", "linear.weight", "linear.bias"}

    stale = {"inv_freq": model.inv_freq.half()}
    whole = attach_weights(bare, model.state_dict() | stale, tmp_path / "m.onnx")
    assert "constructor computes for inv_freq" in whole.notes[0]
    assert check(Case(model, x), onnx=whole, strict=True).ok

    model.listed = torch.randn(4)
    whole = attach_weights(bare, [model.state_dict(), {"listed": model.listed}], whole.path)
    assert check(Case(model, x), onnx=whole, strict=True).ok


def test_no_gap_is_filled_with_initial_or_random_values(tmp_path):
    def make(linear):
        nn.init.ones_(linear.bias)
        return {
            "drawn": torch.rand(4).round() * 0,
            "by_numpy": torch.tensor(np.random.default_rng().random(4)).float(),
            "by_python": torch.full((4,), random.random()),
            "unset": torch.empty(4),
            "of_a_parameter": linear.bias.detach() * 2,
            "saved": torch.ones(4),
        }

    checkpoint = prefixed("linear.", nn.Linear(4, 4).state_dict())
    with pytest.raises(UsageError) as raised:
        export(
            Case(with_buffers(make), torch.randn(2, 4)),
            tmp_path / "m.onnx",
            mode="fake",
            checkpoint=checkpoint,
        )
    for name in ("drawn", "by_numpy", "by_python", "unset", "of_a_parameter"):
        assert f"{name} is missing (non-persistent buffer)" in str(raised.value)
    assert "saved is missing\n" in str(raised.value)


def test_a_part_with_a_gap_does_not_get_the_weights_of_another(tmp_path):
    bare = export(Case(lambda: nn.Linear(4, 4), torch.randn(4)), tmp_path / "m.onnx", **UNFOLDED)
    both = nn.ModuleDict({"encoder": nn.Linear(4, 4), "decoder": nn.Linear(4, 4)}).state_dict()
    del both["decoder.bias"]
    with pytest.raises(UsageError, match="ambiguous"):
        attach_weights(bare, both, tmp_path / "whole.onnx")


def test_a_misspelt_override_is_refused(bare, state, tmp_path):
    with pytest.raises(UsageError, match=r"Did you mean 'body\.1\.weight'"):
        attach_weights(bare, [state, {"body.1.weigth": torch.ones(8, 8)}], tmp_path / "m.onnx")
