"""Files made elsewhere: binding, axes, missing ports, and files that cannot be read."""

import gzip

import onnx
import pytest
import torch
from torch import nn

from harness import Case, UsageError, export, repair
from tests.support import check, codes, converted, errors, impostor, module, result, written

X, Y = torch.randn(2, 3), torch.randn(2, 3)
MINUS = Case(module(lambda self, a, b: a - b), (X, Y))
FIELDS = module(lambda self, x: {"twice": x + x, "total": x.sum(), "square": x * x})
DOUBLE = "g (float[2, 3] x) => (float[2, 3] {0}) {{ {0} = Add(x, x) }}"


def warnings(report):
    return [(f.code, f.subject) for f in report.findings if f.severity == "warning"]


def test_inputs_go_by_name_then_by_position_which_is_told(tmp_path):
    graph = "g (float[2, 3] {1}, float[2, 3] {0}) => (float[2, 3] y) {{ y = Sub({0}, {1}) }}"
    by_name = check(MINUS, onnx=written(tmp_path, graph.format("a", "b")))
    assert by_name.ok
    assert result(by_name, "export").reason is None

    path = written(tmp_path, graph.format("p", "q"))
    by_position = check(MINUS, onnx=path, diagnose=False)
    assert codes(by_position) == {"value"}
    assert result(by_position, "export").reason == "bound by position: q as a, p as b"
    assert check(MINUS, onnx=path, bind={"p": "a", "q": "b"}).ok


@pytest.mark.parametrize(
    ("bind", "match"),
    [
        ({"xx": "x"}, "Unknown input or output of the file 'xx'. Did you mean 'x'"),
        ({"y": "twise"}, "Did you mean 'twice'"),
        ({"x": "twice"}, "Unknown input of the model"),
        (["y"], "bind must map"),
    ],
)
def test_a_bad_mapping(tmp_path, bind, match):
    with pytest.raises(UsageError, match=match):
        check(Case(FIELDS, X), onnx=written(tmp_path, DOUBLE.format("y")), bind=bind)


def test_a_named_subset_of_the_outputs_is_a_warning(tmp_path):
    report = check(Case(FIELDS, X), onnx=written(tmp_path, DOUBLE.format("twice")), examples=4)
    assert report.ok
    assert warnings(report) == [("missing-output", "total"), ("missing-output", "square")]
    assert result(report, "generated").reason is None
    wrong = check(Case(FIELDS, X), onnx=written(tmp_path, DOUBLE.format("square")), diagnose=False)
    assert errors(wrong) == [("value", "square")]


def test_an_unnamed_subset_is_an_error_until_the_user_names_it(tmp_path):
    path = written(tmp_path, "g (float[2, 3] x) => (float y) { y = ReduceSum<keepdims=0>(x) }")
    report = check(Case(FIELDS, X), onnx=path, diagnose=False)
    assert errors(report) == [("missing-output", "twice"), ("missing-output", "square")]
    assert check(Case(FIELDS, X), onnx=path, bind={"y": "total"}).ok


def test_an_input_that_the_file_lacks_is_reported_and_varied(tmp_path):
    case = Case(module(lambda self, x, shift: x + x + shift), (X, torch.zeros(3)))
    path = written(tmp_path, DOUBLE.format("y"))
    assert warnings(check(case, onnx=path)) == [("name", "shift")]
    assert codes(check(case, onnx=path, examples=12, diagnose=False)) == {"value"}


def test_the_dynamic_axes_come_from_the_file(tmp_path):
    path = written(
        tmp_path,
        """g (float[rows, 3] x) => (float y) {
            total = ReduceSum<keepdims=0>(x)
            six = Constant<value_float = 6.0>()
            y = Div(total, six)
        }""",
    )
    mean = module(lambda self, x: x.mean())
    case = Case(mean, X)
    report = check(case, onnx=path, diagnose=False)
    assert "resized to rows=" in report.findings[0].message
    assert case.dynamic_axes is None
    assert check(Case(mean, X, dynamic_axes={}), onnx=path).ok


@pytest.mark.parametrize(
    ("spoil", "match"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:-6], "cut short"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\r\noid sha256:0", "Git LFS"),
        (lambda data: b"<!DOCTYPE html><html>", "web page"),
        (gzip.compress, "gzip"),
    ],
)
def test_a_file_that_cannot_be_read(tmp_path, spoil, match):
    path = written(tmp_path, DOUBLE.format("y"))
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(UsageError, match=match):
        check(MINUS, onnx=path)


def test_a_file_beyond_the_formats_limit_is_not_read(tmp_path):
    with (tmp_path / "m.onnx").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(UsageError, match="larger than 2 GiB"):
        check(MINUS, onnx=tmp_path / "m.onnx")


@pytest.mark.parametrize("newer", ["opset", "ir_version"])
def test_a_file_too_new_for_the_runtime(tmp_path, newer):
    path = written(tmp_path, DOUBLE.format("twice"))
    model = onnx.load(path)
    if newer == "opset":
        model.opset_import[0].version = 99
    else:
        model.ir_version = 99
    onnx.save(model, path)
    (finding,) = (f for f in check(Case(FIELDS, X), onnx=path).findings if f.code == "load-error")
    assert "99" in finding.message
    assert "is too new for this onnxruntime" in finding.message


def test_files_in_a_cache_of_symlinks(tmp_path):
    case = Case(nn.Linear(64, 64), torch.randn(2, 64))
    export(case, tmp_path / "blobs" / "m.onnx", "torchscript", external_data=True)
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for number, file in enumerate([*(tmp_path / "blobs").iterdir()]):
        file.rename(file.with_name(str(number)))
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    assert check(case, onnx=snapshot / "m.onnx").ok
    assert repair(case, snapshot / "m.onnx", tmp_path / "mended.onnx", examples=0).ok
    (snapshot / "m.onnx.data").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UsageError, match=r"m\.onnx\.data, and it is a Git LFS pointer"):
        check(case, onnx=snapshot / "m.onnx")


@pytest.mark.parametrize(("tool", "opset"), [("half", 17), ("optimised", 14)])
def test_a_file_that_only_the_checker_refuses_is_judged(tmp_path, tool, opset):
    def net(gain):
        torch.manual_seed(1)
        body = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.LayerNorm(16))
        return module(lambda self, x: self.body(x) * gain, body=body)

    case = Case(net(2), torch.randn(2, 3, 8))
    report = check(case, onnx=converted(impostor(case, net(2), tmp_path, opset=opset), tool))
    assert report.ok
    assert [f.severity for f in report.findings if f.code == "invalid-model"] == ["warning"]
    wrong = converted(impostor(case, net(3), tmp_path, opset=opset), tool)
    assert errors(check(case, onnx=wrong)) == [("value", "output")]


def test_swapped_names_are_not_forgiven_for_a_foreign_one_beside_them(tmp_path):
    model = module(lambda self, x: {"start": x + 1, "end": x * 2, "hidden": -x})
    ports = "float[3] end, float[3] start, float[3] other"
    nodes = "one = Constant<value_float=1.0>() end = Add(x, one) start = Add(x, x) other = Neg(x)"
    path = written(tmp_path, f"g (float[3] x) => ({ports}) {{ {nodes} }}")
    assert sorted(errors(check(Case(model, torch.randn(3)), onnx=path))) == [
        ("value", "end"),
        ("value", "start"),
    ]
