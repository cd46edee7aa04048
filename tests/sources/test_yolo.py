"""YOLO checkpoints. Those that need Ultralytics run only where it is installed."""

import zipfile

import numpy as np
import pytest
import torch

from harness import Case, UsageError, verify, yolo_case
from harness.cli import main
from harness.model.case import Fitting, changed
from harness.report.render.html import page
from harness.sources.yolo.pictures import ranked_boxes, raw_boxes
from tests.support import check, errors, impostor, module, result


def test_a_checkpoint_is_not_opened_without_trust(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "y.pt", "w") as archive:
        archive.writestr("y/data.pkl", b"cultralytics.nn.tasks\nDetectionModel\n.")
    with pytest.raises(UsageError, match="--trust-remote-code"):
        yolo_case(path)
    torch.save({"weight": torch.ones(1)}, path)
    with pytest.raises(UsageError, match="no checkpoint of Ultralytics"):
        yolo_case(path, trust_remote_code=True)


def test_overlapping_boxes_of_one_class_are_drawn_once():
    anchors = [
        [10, 10, 8, 8, 0.9, 0],
        [10, 10, 8, 9, 0.8, 0],
        [10, 10, 8, 8, 0, 0.7],
        [3, 3, 2, 2, 0.1, 0],
    ]
    boxes = raw_boxes({0: "cat", 1: "dog"}, np.array(anchors).T)
    assert [(box.label, box.left, box.bottom) for box in boxes] == [("cat", 6, 14), ("dog", 6, 14)]


def ranked(swaps=False, shift=0.0):
    """Rows 1 and 2 have one score, and the last two are filling."""

    def forward(self, picture):
        level = picture.mean((1, 2, 3))[:, None, None]
        rows = self.rows[[0, 2, 1, 3, 4] if swaps else [0, 1, 2, 3, 4]]
        return rows * (1 + level * torch.tensor([1, 1, 1, 1 + shift, 0, 0]))

    rows = [[1, 1, 4, 4, 0.9, 0], [2, 3, 5, 6, 0.5, 0], [3, 1, 7, 2, 0.5, 1], *[[0] * 6] * 2]
    return module(forward, {"rows": torch.tensor(rows)})


def test_each_pictures_rows_are_a_set_and_both_sides_are_drawn(tmp_path):
    fitting = Fitting(has_ranked_rows=True, boxes=lambda rows: ranked_boxes({0: "<b>"}, rows))
    plain = Case(ranked(), (torch.rand(2, 3, 8, 8),))
    case, options = changed(plain, fitting=fitting), {"checks": ["outputs"], "diagnose": False}
    swapped = impostor(case, ranked(swaps=True), tmp_path)
    assert errors(check(plain, onnx=swapped, **options))
    report = check(case, onnx=swapped, **options)
    assert report.ok
    (shown,) = result(report, "outputs").detections
    assert [len(shown.expected), len(shown.actual)] == [3, 3]
    html = page({"one": report})
    assert html.count('class="actual"') == 3
    assert "&lt;b&gt; 0.900" in html
    assert errors(check(case, onnx=impostor(case, ranked(True, 0.01), tmp_path), **options))


def test_a_large_picture_gets_few_inputs_which_still_find_a_lost_ceiling(tmp_path):
    picture = 0.4 + torch.rand(1, 3, 128, 128) / 5
    case = Case(module(lambda self, x: x.clamp(max=0.7)), (picture,), domains={"x": (0, 1)})
    report = verify(
        case,
        onnx=impostor(case, lambda self, x: x * 1, tmp_path),
        providers=["cpu"],
        diagnose=False,
    )
    assert errors(report) == [("value", "output")]


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("yolo11n", {"quantize": 16}),
        ("yolo11n-seg", {"dynamic": True}),
        ("yolo11n-pose", {"nms": True, "conf": 0.3, "agnostic_nms": True}),
    ],
)
def test_an_export_passes_with_no_code_and_fails_when_spoiled(name, options, tmp_path, monkeypatch):
    pytest.importorskip("ultralytics")
    from tests.sources.yolo_models import FAULTS, checkpoint, exported, spoiled

    monkeypatch.chdir(tmp_path)
    file = exported(path := checkpoint(name, tmp_path, 160), imgsz=160, **options)
    assert (
        main(["verify", path.name, "--onnx", file, "--trust-remote-code", "--html", "r.html"]) == 0
    )
    assert 'class="actual"' in (tmp_path / "r.html").read_text()
    for fault in FAULTS:
        case = yolo_case(path, onnx=spoiled(file, fault, "wrong.onnx"), trust_remote_code=True)
        assert errors(check(case, checks=["outputs"], diagnose=False))


def test_filling_alone_is_no_evidence(tmp_path):
    blind = module(lambda self, x: (x.mean((2, 3))[..., None].expand(-1, -1, 6) * 0, x + 1))
    case = changed(Case(blind, (torch.rand(1, 3, 8, 8),)), fitting=Fitting(has_ranked_rows=True))
    report = check(case, onnx=impostor(case, blind, tmp_path))
    assert not report.ok
    assert "nothing was detected" in str(report)
