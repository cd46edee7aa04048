"""Valid ONNX that exporters seldom write, and inputs that a graph cannot take."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

from harness import Case, UsageError, attach_weights, export, repair, verify
from harness.artifact.checkpoints.formats import read_file
from harness.cli import main
from tests.support import check, codes, errors, impostor, module, result, written

X = torch.tensor([1.0, 2.0])


def add(self, x, y):
    return x + y


def judged(forward, args, folder, text, **options):
    return verify(Case(module(forward), args), onnx=written(folder, text), **options)


@pytest.mark.parametrize(("operator", "is_right"), [("Add", True), ("Sub", False)])
def test_an_input_with_a_default_is_fed(tmp_path, operator, is_right):
    text = f"""g (float[2] x, float[2] y) => (float[2] z) <float[2] y = {{0, 0}}> {{
        z = {operator}(x, y) }}"""
    report = judged(add, (X, X * 3), tmp_path, text)
    assert report.ok == is_right
    assert "name" not in {finding.code for finding in report.findings}


@pytest.mark.parametrize("name", ["xs", "other"])
@pytest.mark.parametrize(("order", "is_right"), [(1, True), (-1, False)])
def test_a_sequence_input_takes_a_list(tmp_path, name, order, is_right):
    text = f"""g (seq(float[2]) {name}, float[4] b) => (float[4] z) {{
        joined = ConcatFromSequence<axis=0>({name})
        z = Add(joined, b) }}"""
    args = [X, X * 3], torch.rand(4)
    report = judged(lambda self, xs, b: torch.cat(xs[::order]) + b, args, tmp_path, text)
    assert (report.ok, bool(report.findings)) == (is_right, not is_right)


@pytest.mark.parametrize("args", [(X,), (X, None), (X, X * 3)])
@pytest.mark.parametrize("name", ["y", "other"])
def test_an_optional_input_is_fed_or_left_out(tmp_path, args, name):
    text = f"""g (float[2] x, optional(float[2]) {name}) => (float[2] z) {{
        has = OptionalHasElement({name})
        z = If(has) <
            then_branch = a () => (float[2] t) {{ v = OptionalGetElement({name})  t = Add(x, v) }},
            else_branch = b () => (float[2] e) {{ e = Neg(x) }}> }}"""
    report = judged(lambda self, x, y=None: -x if y is None else x + y, args, tmp_path, text)
    assert report.ok, report
    assert not judged(lambda self, x, y=None: x if y is None else x - y, args, tmp_path, text).ok


def test_an_empty_optional_output_stands_for_none(tmp_path):
    text = """g (float[2] x) => (optional(float[2]) nothing, float[2] z) {
        nothing = Optional<type = float[2]>()
        z = Neg(x) }"""
    assert judged(lambda self, x: (None, -x), (X,), tmp_path, text).ok
    assert codes(judged(lambda self, x: (x, -x), (X,), tmp_path, text)) == {"missing-output"}


def test_bfloat16_beside_a_sequence(tmp_path):
    text = """g (float[2] x) => (bfloat16[2] low, seq(float[2]) both) {
        low = Cast<to=16>(x)
        both = SequenceConstruct(x, x) }"""
    assert judged(lambda self, x: (x.bfloat16(), [x, x]), (X,), tmp_path, text, examples=4).ok
    assert not judged(lambda self, x: (-x.bfloat16(), [x, x]), (X,), tmp_path, text).ok


def test_a_string_output_is_compared_like_any_other(tmp_path):
    text = "g (float[2] x) => (string[2] z) { z = Cast<to=8>(x) }"
    assert errors(judged(lambda self, x: x + 0, (X,), tmp_path, text)) == [("dtype", "output")]
    text = "g (float[2] x) => (float[2] y, string[2] z) { y = Neg(x)  z = Cast<to=8>(x) }"
    assert judged(lambda self, x: (-x, "label"), (X,), tmp_path, text).ok


@pytest.mark.parametrize("form", ["constant", "initializer"])
def test_a_sparse_tensor_is_read_and_survives_repair(tmp_path, form):
    values, places = np.float32([1.5, 2.5]), np.int64([0, 3])
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(values, "w"), numpy_helper.from_array(places), [4]
    )
    model = onnx.load(path := written(tmp_path, "g (float[4] x) => (float[4] z) {z = Add(x, w)}"))
    if form == "constant":
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    onnx.save(model, path)
    net = module(lambda self, x: x + self.w, {"w": torch.tensor([1.5, 0, 0, 2.5])})
    case = Case(net, torch.rand(4))
    assert check(case, onnx=path).ok
    assert repair(case, path, tmp_path / "new.onnx", examples=0).ok
    assert (tmp_path / "new.onnx").exists()


def test_external_data_in_a_cache_with_sections(tmp_path):
    case = Case(nn.Linear(16, 16), torch.rand(2, 16))
    export(case, tmp_path / "m.onnx", exporter="torchscript", external_data=True)
    (snapshot := tmp_path / "snapshots/main").mkdir(parents=True)
    for name, section in (("m.onnx", "0a"), ("m.onnx.data", "f3")):
        (folder := tmp_path / "blobs" / section).mkdir(parents=True)
        (snapshot / name).symlink_to((tmp_path / name).rename(folder / f"{section}12"))
    assert check(case, onnx=snapshot / "m.onnx").ok


def test_an_empty_example_may_have_a_dynamic_axis():
    case = Case(nn.Tanh(), torch.zeros(0, 3), dynamic_shapes=({0: "rows"},))
    assert verify(case, exporter="torchscript").ok


def test_a_sparse_input_is_refused():
    with pytest.raises(UsageError, match="x is sparse"):
        verify(Case(module(lambda self, x: x.to_dense()), torch.eye(2).to_sparse()))


def test_the_options_of_the_cpu_provider_are_checked():
    case = Case(nn.Tanh(), X)
    with pytest.raises(UsageError, match="use_arena=0"):
        verify(case, providers=["cpu:use_arina=0"])
    assert check(case, exporter="torchscript", providers=["cpu:use_arena=0"]).ok


def test_a_loop_with_a_huge_generated_count_is_discarded(tmp_path):
    def forward(self, x, count):
        start = torch.zeros((), dtype=torch.int64), x
        return torch.while_loop(lambda i, x: i < count, lambda i, x: (i + 1, -x), start)[1]

    text = """g (float[2] x, int64 count) => (float[2] z) {
        z = Loop(count, , x) <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
            on = Identity(go)
            w = Neg(v) }> }"""
    report = judged(forward, (X, torch.tensor(3)), tmp_path, text, providers=["cpu"])
    assert report.ok
    assert result(report, "generated").discarded


def test_bfloat16_gets_a_bundle(tmp_path):
    case = Case(module(lambda self, x: x.flip(0)), X.bfloat16(), name="low")
    wrong = written(tmp_path, "g (bfloat16[2] x) => (bfloat16[2] z) { z = Identity(x) }")
    (finding,) = check(case, onnx=wrong, bundles=tmp_path / "out").findings
    script = Path(finding.diagnosis.bundle, "repro.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert (done.returncode, "it is 1.0, and PyTorch gives 2.0" in done.stdout) == (1, True)
    right = impostor(case, case.model, tmp_path)
    assert main(["replay", str(script.parent), "--onnx", str(right)]) == 0
    other = written(tmp_path, "g (float[2] a, float[2] b) => (float[2] z) { z = Add(a, b) }")
    assert main(["replay", str(script.parent), "--onnx", str(other)]) == 2


def test_two_bundles_with_equal_external_data_both_load(tmp_path):
    layer, x = nn.Linear(600, 600), torch.rand(1, 600)
    model = module(lambda self, x: (self.layer(x) + 1, self.layer(x) + 2), layer=layer)
    wrong = module(lambda self, x: (self.layer(x), -self.layer(x)), layer=layer)
    file = impostor(Case(model, x), wrong, tmp_path, external_data=True)
    check(Case(model, x), onnx=file, bundles=tmp_path / "out", diagnose=False)
    assert len([onnx.load(path) for path in tmp_path.glob("out/*/model.onnx")]) == 2


def test_two_models_of_one_name_have_a_bundle_each(tmp_path):
    for layer in (nn.Tanh(), nn.Sigmoid()):
        case = Case(nn.Sequential(layer), X)
        check(case, onnx=impostor(case, nn.ReLU(), tmp_path), bundles=tmp_path / "out")
    assert len([*tmp_path.glob("out/*/bundle.json")]) == 2


@pytest.mark.parametrize("dtype", ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"])
def test_safetensors_of_the_newer_float8_types(tmp_path, dtype):
    from safetensors.torch import save_file

    save_file({"w": X.to(getattr(torch, dtype))}, tmp_path / "w.safetensors")
    (piece,) = read_file(tmp_path / "w.safetensors").tensors["w"].pieces()
    assert (piece.dtype.name, piece.astype(float).tolist()) == (dtype, [1, 2])


def test_a_pickle_needs_consent_on_an_old_torch(tmp_path, monkeypatch):
    torch.save({"w": X}, tmp_path / "w.pt")
    monkeypatch.setattr(torch, "__version__", "2.5.1")
    with pytest.raises(UsageError, match="CVE-2025-32434"):
        read_file(tmp_path / "w.pt")
    monkeypatch.setenv("ONNX_PARITY_TRUST_PICKLES", "1")
    assert "w" in read_file(tmp_path / "w.pt").tensors


@pytest.mark.parametrize("family", ["ViT", "Dinov2", "Mixtral"])
def test_a_folder_whose_keys_transformers_converts_attaches(tmp_path, family):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    if family == "Mixtral":
        sizes |= {"num_key_value_heads": 2, "vocab_size": 16, "num_local_experts": 2}
        sizes |= {"use_cache": False, "experts_implementation": "batched_mm"}
        inputs = {"input_ids": torch.tensor([[1, 2, 3]])}
    else:
        sizes |= {"image_size": 8, "patch_size": 4}
        inputs = {"pixel_values": torch.rand(1, 3, 8, 8)}
    config = getattr(transformers, f"{family}Config")(intermediate_size=16, **sizes)

    def build():
        return getattr(transformers, f"{family}Model")(config).eval()

    (trained := build()).save_pretrained(tmp_path / "saved")
    bare = export(Case(build, kwargs=inputs), tmp_path / "bare.onnx", mode="fake")
    whole = attach_weights(bare, tmp_path / "saved", tmp_path / "whole.onnx")
    assert check(Case(trained, kwargs=inputs), onnx=whole).ok


def test_a_name_outside_the_terminals_encoding_is_escaped(tmp_path):
    code = (
        "import torch, harness\ncase = harness.Case(torch.nn.Tanh(), torch.ones(2), name='\\u6a21')"
    )
    (tmp_path / "cases.py").write_text(code)
    flags = "--exporter=torchscript", "--examples=0", "--no-isolate"
    command = "env", "PYTHONIOENCODING=ascii", sys.executable, "-m", "harness.cli", "verify"
    done = subprocess.run(
        [*command, tmp_path / "cases.py", *flags], capture_output=True, check=False
    )
    assert (done.returncode, b"\\u6a21: ok" in done.stdout) == (0, True)


def test_a_misspelt_case_of_a_known_fault_is_named(tmp_path, caplog):
    (faults := tmp_path / "k.toml").write_text('[[fault]]\ncase="encodr"\ncode="value"\nreason="x"')
    case = Case(nn.Tanh(), X, name="encoder")
    assert not check(case, onnx=impostor(case, nn.ReLU(), tmp_path), known_faults=faults).ok
    assert "Did you mean 'encoder'?" in caplog.text
