"""Outputs that are sets of rows, and real files as inputs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from harness import Case, UsageError, export
from harness.cli import main
from harness.core.schema import Key
from harness.verdict.expected import with_noise
from harness.verdict.rows import align, as_noise
from tests.small_detectors import FCOS, FasterRCNN, RetinaNet
from tests.small_models import scale_a_weight
from tests.support import check, codes, impostor, module, result

BOXES = torch.rand(60, 4, generator=torch.Generator().manual_seed(0))


def detect(x, head, threshold=0.5, shift=0.0, order=None, gain=1.0):
    scores = head(x).sigmoid()[:, 0]
    kept = scores > threshold
    ranks = (scores[kept]).argsort(descending=True)
    ranks = ranks if order is None else order(ranks)
    return {"boxes": (x * 100 + shift)[kept][ranks], "scores": scores[kept][ranks] * gain}


@pytest.fixture
def head():
    layer = nn.Linear(4, 1)
    with torch.no_grad():
        layer.bias -= layer(BOXES).median() - 0.01
    return layer


def judged(head, folder, ours=None, **theirs):
    case = Case(module(lambda self, x: detect(x, self.head, **ours or {}), head=head), BOXES)
    other = module(lambda self, x: tuple(detect(x, self.head, **theirs).values()), head=head)
    return check(case, onnx=impostor(case, other, folder), diagnose=False)


def test_rows_in_another_order_are_the_same_set(head, tmp_path):
    report = judged(head, tmp_path, order=lambda ranks: ranks.flip(0))
    assert report.ok
    assert any("not in its order" in finding.message for finding in report.findings)


def test_a_row_at_the_threshold_is_excused(head, tmp_path):
    edge = head(BOXES).sigmoid().median().item()
    report = judged(head, tmp_path, {"threshold": edge + 2e-7}, threshold=edge - 2e-7)
    assert report.ok
    assert "rows at a threshold" in result(report, "outputs").reason


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"threshold": 0.51}, "shape"),
        ({"order": lambda ranks: ranks[1:]}, "shape"),
        ({"order": lambda ranks: torch.cat([ranks[:1], ranks[:-1]])}, "value"),
        ({"shift": 0.005}, "value"),
        ({"shift": 1.0}, "value"),
        ({"gain": 1.001, "order": lambda ranks: ranks.flip(0)}, "value"),
    ],
)
def test_any_other_difference_in_the_rows_is_an_error(fault, code, head, tmp_path):
    assert codes(judged(head, tmp_path, **fault)) == {code}


@pytest.mark.parametrize(("score", "excused"), [(0.5, 2), (0.6, 0)])
def test_another_choice_among_equal_scores_is_excused(score, excused):
    def rows(last_place, last_score):
        return np.array([[1, 0.9], [9, 0.7], [last_place, last_score]], np.float32)

    key, ours = Key("user", "rows"), rows(3, 0.5)
    step = {key: replace(with_noise(ours, ours, []), is_row_set=True)}
    aligned = align(step, {key: rows(4, score)}, lambda: [{key: rows(5, 0.5)}])
    assert aligned.excused == excused


def test_one_wavering_row_does_not_excuse_all_that_tie_with_it():
    def rows(*places):
        return np.array([[place, 0.5] for place in places], np.float32)

    key, ours = Key("user", "rows"), rows(10, 20, 30, 40)
    step = {key: replace(with_noise(ours, ours, []), is_row_set=True)}
    aligned = align(step, {key: ours + np.float32([3, 0])}, lambda: [{key: rows(10, 20, 30, 50)}])
    assert aligned.excused == 0


def batch_of(*boxes):
    return np.array([[*boxes, *[(0, 0)] * (4 - len(boxes))]], np.float32)


def step_of(ours):
    expected = replace(with_noise(ours, ours, []), is_row_set=True, is_batch_of_sets=True)
    return {Key("user", "rows"): expected}


@pytest.mark.parametrize("wavers", [True, False])
def test_a_box_that_a_filled_batch_lacks_is_excused_only_if_it_wavers(wavers):
    ours, theirs = batch_of((10, 0.9), (20, 0.7), (30, 0.5)), batch_of((10, 0.9), (20, 0.7))
    (key,) = step = step_of(ours)
    aligned = align(step, {key: theirs}, lambda: [{key: theirs if wavers else ours}])
    ignored = aligned.step[key].ignored
    differs = (aligned.values[key] != ours) & (True if ignored is None else ~ignored)
    assert differs.any() != wavers


def test_another_box_in_another_run_is_no_noise():
    ours = batch_of((100, 1), (200, 1), (300, 1))
    (key,) = step = step_of(ours)
    noise = as_noise(step, {key: batch_of((100.5, 1), (200, 1), (900, 1))})[key] - ours
    assert noise[0, :, 0].tolist() == [0.5, 0, 0.5, 0]


def test_a_detector_that_finds_nothing_does_not_pass(head, tmp_path):
    report = judged(head, tmp_path, {"threshold": 2.0}, threshold=2.0)
    assert not report.ok
    assert {finding.cause for finding in report.findings} >= {"no-evidence"}


def test_without_a_ranking_the_order_counts(tmp_path):
    case = Case(module(lambda self, x: x[x[:, 0] > 0.5]), BOXES)
    file = impostor(case, lambda self, x: x[x[:, 0] > 0.5].flip(0), tmp_path)
    assert codes(check(case, onnx=file, diagnose=False)) == {"value"}


def test_suppression_by_torchvision(head, tmp_path):
    ops = pytest.importorskip("torchvision.ops", exc_type=(ImportError, RuntimeError))

    def suppressing(overlap):
        def forward(self, x):
            boxes, scores = torch.cat([x[:, :2], x[:, :2] + x[:, 2:].abs()], 1), self.head(x)[:, 0]
            kept = ops.nms(boxes, scores, overlap)
            return boxes[kept], scores[kept]

        return module(forward, head=head)

    case = Case(suppressing(0.3), BOXES)
    assert check(case, exporter="torchscript", examples=20).ok
    assert not check(case, onnx=impostor(case, suppressing(0.35), tmp_path), diagnose=False).ok


@pytest.mark.nightly
@pytest.mark.parametrize("case", [FasterRCNN, RetinaNet, FCOS], ids=lambda case: case.name)
def test_a_detector_of_torchvision(case, tmp_path):
    pytest.importorskip("torchvision", exc_type=(ImportError, RuntimeError))
    file = export(case, tmp_path / "m.onnx", "torchscript").path
    check(case, onnx=file, examples=8).assert_ok()
    scale_a_weight(file)
    assert not check(case, onnx=file, diagnose=False).ok


@pytest.fixture
def picture(tmp_path):
    image = pytest.importorskip("PIL.Image")
    image.new("P", (40, 30), 0).convert("RGB").point(lambda v: 255).save(tmp_path / "White.PNG")
    return tmp_path / "White.PNG"


def test_a_fault_that_only_a_real_picture_shows(picture, tmp_path):
    case = Case(module(lambda self, x: x.mean((2, 3))), torch.rand(2, 3, 8, 8))
    file = impostor(case, lambda self, x: x.mean((2, 3)).clamp(max=0.9), tmp_path)
    assert check(case, onnx=file).ok
    case.samples = (picture,)
    assert "from White.PNG" in str(check(case, onnx=file, diagnose=False))


def test_each_line_of_a_text_is_a_sample(tmp_path):
    (file := tmp_path / "a.txt").write_bytes("one\r\n\r\n two words \r\n".encode("utf-8-sig"))
    seen = []

    def preprocess(line):
        seen.append(line)
        return torch.full((1, 2), float(len(line)))

    case = Case(nn.Linear(2, 2), torch.ones(3, 2), samples=[file], preprocess=preprocess)
    assert check(case, exporter="torchscript").ok
    assert seen == ["one", "two words"]


def test_a_sound_is_mixed_down_and_resampled(tmp_path):
    tone = np.sin(2 * np.pi * 50 * np.arange(4000) / 4000)
    pytest.importorskip("soundfile").write(tmp_path / "a.wav", np.stack([tone] * 2, 1), 4000)
    heard = []

    def preprocess(sound):
        heard.append(sound.at(1000))
        return torch.from_numpy(heard[0])

    case = Case(nn.Tanh(), torch.ones(1000), samples=[tmp_path / "a.wav"], preprocess=preprocess)
    assert check(case, exporter="torchscript").ok
    np.testing.assert_allclose(heard[0], tone[::4], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "content", "match"),
    [
        ("a.png", b"no picture", "Cannot read .*a.png"),
        ("a.wav", b"", "Cannot read .*a.wav"),
        ("a.doc", b"", "Its name must end in"),
        ("a.txt", b"\n \n", "has 0 lines"),
        ("a.txt", b"a\n" * 65, "give 1 to 64"),
        ("a.txt", b"words", "Give Case.preprocess"),
    ],
)
def test_a_file_that_is_no_input(name, content, match, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=match):
        check(Case(nn.Tanh(), BOXES, samples=[tmp_path / name]))


@pytest.mark.usefixtures("own_import_path")
def test_a_pass_reads_as_one(picture, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cnn.py").write_text(
        "import torch, harness\n"
        "net = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4))\n"
        "net(torch.randn(2, 3, 8, 8))\n"
        "cnn = harness.Case(net.eval(), torch.rand(2, 3, 8, 8), name='cnn')\n"
    )
    flags = ["--strict", "--no-isolate", "--checks", "Outputs, names", "--inputs", picture.name]
    flags += ["--provider=cpu"]
    for exporter in ("dynamo", "torchscript"):
        assert main(["verify", "cnn.py", "--exporter", exporter, *flags]) == 0
        text = capsys.readouterr().out
        assert text.startswith("cnn: ok (2 passed; margin 0.")
        assert "batch norms that were folded: 1" in text
    assert main(["verify", "cnn.py", "--inputs", "cnn.png", "--no-isolate", "--traceback"]) == 2
    assert "Traceback" in capsys.readouterr().err
