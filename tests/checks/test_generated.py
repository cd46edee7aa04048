"""Faults that the example hides are found, shrunk, reported once and remembered."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.export import Dim

from harness import Case, verify
from tests.support import ZOO, errors, impostor, module, result, running_total, written

LENGTH = ({1: "length"},)


def search(case, path, **options):
    return verify(case, onnx=path, providers=["cpu"], **options)


def fine(self, x):
    return x * 2


def wrong_where(condition):
    return lambda self, x: x * 2 + condition(x)


def rows(mask):
    return mask.all(-1, keepdim=True)


def uniform(*shape):
    return torch.rand(shape) * 0.3 + 0.6


@pytest.mark.parametrize(
    "condition",
    [
        pytest.param(lambda x: x < 0, id="negative"),
        pytest.param(lambda x: rows(x == 0) & (x.sum() > 0), id="one zero row"),
        pytest.param(lambda x: x == 3, id="a whole number"),
        pytest.param(lambda x: x == 2.5, id="a half"),
        pytest.param(lambda x: (x > 0.6) & (x < 0.9) & rows(x == x[:, :1]), id="ties"),
        pytest.param(lambda x: (x > 0) & (x < 0.02), id="small"),
        pytest.param(lambda x: (x > 2) & (x != x.round()), id="larger"),
    ],
)
def test_a_fault_on_plausible_floats_is_an_error(tmp_path, condition):
    case = Case(module(fine), uniform(3, 4))
    report = search(case, impostor(case, wrong_where(condition), tmp_path))
    assert errors(report) == [("value", "output")]
    assert result(report, "outputs").status == "passed"


@pytest.mark.parametrize(
    ("forward", "why"),
    [
        (wrong_where(lambda x: (x > 1e6) * 1e6), "far above"),
        (wrong_where(lambda x: (x.abs().max() < 1e-7) & (x != 0)), "far below"),
        (lambda self, x: torch.where(x != x, 0, x * 2), "NaN or infinity"),
    ],
)
def test_a_fault_on_extreme_floats_is_a_warning(tmp_path, forward, why):
    case = Case(module(fine), uniform(3, 4))
    path = impostor(case, forward, tmp_path)
    report = search(case, path)
    assert report.ok
    assert any(why in finding.message for finding in report.findings)
    assert not search(case, path, strict=True).ok


@pytest.mark.parametrize(
    "condition",
    [lambda x: x < 0, lambda x: x == x[0], lambda x: x > 30, lambda x: x == 0],
    ids=["negative", "duplicate", "unused", "zero"],
)
def test_a_fault_on_other_integers(tmp_path, condition):
    case = Case(module(fine), torch.tensor([14, 11, 19, 12]))
    path = impostor(case, lambda self, x: x * 2 + (condition(x).sum() > 1), tmp_path)
    assert errors(search(case, path)) == [("value", "output")]


def test_a_number_that_only_the_model_knows(tmp_path):
    case = Case(module(lambda self, x: x * (x != 777)), torch.tensor([4, 1, 9, 2]))
    report = search(case, impostor(case, lambda self, x: x * 1, tmp_path))
    assert "777" in report.findings[0].message


@pytest.mark.parametrize("style", ["bool", "int", "float", "additive"])
@pytest.mark.parametrize(
    "condition",
    [
        pytest.param(lambda on: ~on[:, :1] & on[:, -1:], id="left padding"),
        pytest.param(lambda on: on.all(), id="all on"),
        pytest.param(lambda on: rows(~on), id="a hidden row"),
    ],
)
def test_a_fault_on_other_masks(tmp_path, style, condition):
    on = torch.arange(5) < torch.tensor([[5], [3]])
    keep = {"bool": on, "int": on.long(), "float": on.float(), "additive": ~on * -1e4}[style]

    def is_on(keep):
        return keep == 0 if style == "additive" else keep != 0

    case = Case(module(lambda self, x, keep: x * is_on(keep)), (torch.randn(2, 5), keep))
    path = impostor(case, lambda self, x, keep: x * is_on(keep) + condition(is_on(keep)), tmp_path)
    assert errors(search(case, path)) == [("value", "output")]


def test_a_sequence_with_no_token_is_only_a_warning(tmp_path):
    def mean(epsilon):
        return lambda self, ids, mask: (ids * mask).sum(1) / (mask.sum(1) + epsilon)

    case = Case(module(mean(1e-9)), (torch.tensor([[5, 3, 7]]), torch.tensor([[1, 1, 0]])))
    report = search(case, impostor(case, mean(0.0), tmp_path))
    assert report.ok
    assert "a sequence with no token" in report.findings[0].message


@pytest.mark.parametrize(
    ("is_special", "smallest"),
    [
        (lambda n: n == 1, 1),
        (lambda n: n > 700, 701),
        (lambda n: n == 123, 123),
        (lambda n: n % 48 == 0, 48),
        (lambda n: n * n > 5000, 71),
    ],
)
def test_a_branch_on_a_size_is_found_at_its_boundary(is_special, smallest):
    model = module(lambda self, x: x.sum(1) + (1 if is_special(x.shape[1]) else 0))
    case = Case(model, torch.randn(2, 6), dynamic_shapes=LENGTH)
    (finding,) = verify(case, exporter="torchscript", providers=["cpu"]).findings
    assert f"x = zeros(2, {smallest})  (generated, shrunk, seed 0)" in finding.message


def test_a_boundary_that_is_too_far_is_named():
    model = module(lambda self, x: x.sum(1) + (1 if x.shape[1] > 10**6 else 0))
    case = Case(model, torch.randn(64, 6), dynamic_shapes=LENGTH)
    report = verify(case, exporter="torchscript", providers=["cpu"], examples=5)
    assert "length=1000001, too large to try" in result(report, "generated").reason


def test_sizes_keep_their_bounds_and_their_names():
    seen = set()

    def forward(self, a, b):
        if type(a) is torch.Tensor and not torch.jit.is_tracing():
            seen.add((len(a), len(b)))
        return a.sum() + b.sum()

    rows = Dim("rows", min=3, max=9)
    case = Case(module(forward), (torch.randn(4), torch.randn(4)), dynamic_shapes=[{0: rows}] * 2)
    assert verify(case, exporter="torchscript", providers=["cpu"]).ok
    assert seen == {(size, size) for size in range(3, 10)}


def test_an_empty_tensor_that_kills_the_runtime_is_a_warning():
    case = Case(torch.nn.GRU(3, 4), torch.randn(5, 2, 3), dynamic_shapes=({1: "batch"},))
    report = verify(case, exporter="torchscript", providers=["cpu"], checks=["generated"])
    assert report.ok
    assert result(report, "generated").examples > 80
    for finding in report.findings:
        assert finding.code == "value" or "an empty tensor" in finding.message


def test_a_stateful_model_gets_other_inputs_on_each_call(tmp_path):
    def delay(keep):
        def forward(self, x):
            out = x + self.last
            self.last.copy_(keep(self.last, x))
            return out

        return module(forward, buffers={"last": torch.zeros(4)})

    # The same on a repeated input.
    case = Case(delay(lambda last, x: x), uniform(4))
    first_only = delay(lambda last, x: torch.where((last == 0).all(), x, last))
    report = search(case, impostor(case, first_only, tmp_path, lift="state"))
    assert result(report, "state").status == "passed"
    assert errors(report) == [("state", "last")]
    assert "call 2: " in report.findings[0].message
    assert "call 3" not in report.findings[0].message


@pytest.mark.parametrize("name", ["kv_cache", "growing_kv_cache", "state_and_input_mutation"])
def test_lifted_state_passes_on_sequences(name):
    report = verify(ZOO[name], exporter="torchscript", lift="state", providers=["cpu"])
    assert report.ok
    assert result(report, "generated").examples > 30


def test_each_fault_is_reported_once(tmp_path):
    def right(self, x):
        return x.sum(1) * (2 if x.shape[1] > 20 else 1), x * 2, x * 3

    def wrong(self, x):
        return x.sum(1) + (x == 0).all(), x * 2 + (x == 3), x * 3.1

    case = Case(module(right), uniform(2, 6), dynamic_shapes=LENGTH)
    report = search(case, impostor(case, wrong, tmp_path))
    assert [f.subject for f in result(report, "outputs").findings] == ["output.2"]
    generated = result(report, "generated")
    assert [f.subject for f in generated.findings] == ["output.0", "output.0", "output.1"]
    assert "left out, as already wrong: output.2" in generated.reason


def test_a_fault_on_the_given_inputs_fails_the_generated_check_alone_too(tmp_path):
    case = Case(module(fine), uniform(4))
    report = search(case, impostor(case, lambda self, x: x * 3, tmp_path), checks=["generated"])
    assert {r.check: r.status for r in report.results} == {
        "generated": "skipped",
        "outputs": "failed",
    }


def test_dropped_state_is_not_reported_again():
    report = verify(Case(running_total(), torch.randn(4)), providers=["cpu"])
    assert errors(report) == [("state", "total")]


def picky(accepts):
    def forward(self, x):
        if not torch.jit.is_tracing() and not accepts(x):
            raise ValueError("not for me")
        return x * 2

    return module(forward)


def test_nothing_passes_on_inputs_that_were_all_refused():
    example = uniform(8)
    case = Case(picky(lambda x: x.equal(example)), example)
    generated = result(verify(case, exporter="torchscript", providers=["cpu"]), "generated")
    assert generated.status == "skipped"
    assert "discarded" in generated.reason


def test_mostly_refused_inputs_are_a_warning_that_a_range_mends():
    model, example = picky(lambda x: ((x >= 0.6) & (x <= 0.9)).all()), uniform(8)
    options = {"exporter": "torchscript", "providers": ["cpu"]}
    report = verify(Case(model, example), **options)
    assert "so they were discarded" in result(report, "generated").reason
    assert [finding.subject for finding in report.findings] == ["inputs"]
    report = verify(Case(model, example, domains={"x": (0.6, 0.9)}), **options)
    assert (report.findings, result(report, "generated").discarded) == ([], 0)


def test_an_input_that_would_never_end_or_fill_the_memory_is_discarded(tmp_path):
    def forward(self, x, count):
        while x.abs().sum() < 1:
            x = x * 2
        return torch.ones(int(count) + 1).sum() * 0 + count

    case = Case(module(forward), (uniform(4), torch.tensor(5)))
    path = written(tmp_path, "g (int64 count) => (float y) { y = Cast<to=1>(count) }")
    report = search(case, path, examples=70)
    assert report.ok
    assert result(report, "generated").discarded > 2


def test_the_budget(tmp_path):
    case = Case(module(fine), uniform(4))
    path = impostor(case, fine, tmp_path)
    assert result(search(case, path, examples=7), "generated").examples == 7
    assert result(search(case, path, examples=300), "generated").examples == 300
    assert result(search(case, path, seconds=1e-9), "generated").examples == 1
    assert result(search(case, path, examples=0), "generated").status == "skipped"


@pytest.mark.parametrize(("layers", "least"), [(25, 32), (120, 12)])
def test_a_large_model_gets_fewer_inputs(layers, least):
    layer = torch.nn.Linear(2048, 2048)
    case = Case(torch.nn.Sequential(*[layer] * layers), torch.randn(1, 2048))
    report = verify(case, exporter="torchscript", providers=["cpu"], checks=["generated"])
    assert least <= result(report, "generated").examples < least + 8


def test_a_failing_input_is_tried_first_until_it_passes(tmp_path):
    case = Case(module(fine), uniform(3, 4))
    path = impostor(case, wrong_where(lambda x: x == 2.5), tmp_path)
    assert search(case, path, examples=1).ok
    first = search(case, path)
    assert search(case, path).results == first.results
    assert search(case, path, examples=1, seed=5).findings == first.findings

    (entry,) = Path(os.environ["HYPOTHESIS_STORAGE_DIRECTORY"]).rglob("*.npz")
    entry.with_name("damaged.npz").write_text("?")
    assert search(case, impostor(case, fine, tmp_path), examples=1).ok
    assert not list(entry.parent.iterdir())


@pytest.mark.nightly
def test_one_seed_gives_one_report_in_any_process(tmp_path):
    script = (
        "import harness, models_zoo.faults as zoo\n"
        "case = next(c for c in zoo.CASES if c.name == 'scatter_add_duplicates_opset11')\n"
        "print(harness.verify(case, seed=3, **zoo.OPTIONS[case.name]).results)"
    )
    printed = [
        subprocess.run(
            [sys.executable, "-c", script],
            env=os.environ
            | {"PYTHONHASHSEED": n, "HYPOTHESIS_STORAGE_DIRECTORY": f"{tmp_path}/{n}"},
            capture_output=True,
            text=True,
            check=True,
        ).stdout
        for n in "12"
    ]
    assert printed[0] == printed[1]
    assert "seed 3" in printed[0]


def test_the_last_rows_of_an_embedding_table_are_tried(tmp_path):
    table = torch.nn.Embedding(5000, 2)
    case = Case(module(lambda self, x: self.table(x), table=table), torch.tensor([[7, 3, 19]]))
    clamped = module(lambda self, x: self.table(x.clamp(max=4998)), table=table)
    assert errors(search(case, impostor(case, clamped, tmp_path))) == [("value", "output")]


def test_a_size_guard_behind_another_is_found(tmp_path):
    def forward(self, x):
        if x.shape[1] > 20 and x.shape[1] == 93:
            return x * 3
        return x * 2

    case = Case(module(forward), torch.randn(2, 5), dynamic_shapes=LENGTH)
    report = search(case, impostor(case, fine, tmp_path), diagnose=False)
    assert errors(report) == [("value", "output")]
    assert "93" in report.findings[0].message


def test_a_wrong_shape_is_reported_once(tmp_path):
    case = Case(
        module(lambda self, x, n: x[:, : n.max()]),
        (torch.randn(2, 6), torch.tensor([6, 3])),
        dynamic_shapes=({1: "length"}, None),
    )
    wrong = impostor(case, lambda self, x, n: x + 0 * n.max(), tmp_path)
    report = verify(case, onnx=wrong, providers=["cpu"])
    assert [f.code for f in report.findings if f.severity == "error"] == ["shape"]
