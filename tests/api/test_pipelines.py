import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torch import nn

from harness import Report, UsageError, compare_pipelines
from harness.diagnose.slips.preparation import slip_between
from harness.report.render.html import page
from tests.support import converted

LABELS = "ant", "bee", "cat", "dog"


def prepare(image, resample=Image.BILINEAR):
    return np.asarray(image.resize((16, 12), resample), "f").transpose(2, 0, 1)[None] / 255


def decide(logits):
    return {"label": LABELS[int(logits.argmax())], "score": float(logits.max())}


@pytest.fixture
def compare(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(560, 4)).eval()
    path = tmp_path / "m.onnx"
    torch.onnx.export(model, (torch.rand(1, 3, 12, 16),), path, input_names=["x"], dynamo=False)
    chance = np.random.default_rng(0)
    images = [Image.fromarray(chance.integers(256, size=(40, 50, 3), dtype="u1")) for _ in "ab"]

    def comparing(
        before=prepare, after=decide, precision=None, own=decide, change=lambda model: None
    ):
        session = onnxruntime.InferenceSession(converted(path, precision) if precision else path)
        change(model)
        return compare_pipelines(
            lambda image: own(model(torch.from_numpy(prepare(image))).detach()),
            lambda image: after(session.run(None, {"x": before(image)})[0]),
            images,
        )

    return comparing


@pytest.mark.parametrize("precision", [None, "quantized"])
def test_equal_pipelines_pass(compare, precision):
    assert compare(precision=precision).ok


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        (lambda image: prepare(image)[:, ::-1].copy(), "channel-order"),
        (lambda image: prepare(image) * 255, "input-scale"),
        (lambda image: (prepare(image) - 0.4) / 0.3, "input-normalisation"),
        (lambda image: prepare(image).transpose(0, 2, 3, 1), "layout"),
        (lambda image: prepare(image).transpose(0, 2, 3, 1).reshape(1, 3, 12, 16), "layout"),
        (lambda image: prepare(image, Image.NEAREST), "resize-filter"),
        (lambda image: prepare(image, Image.BICUBIC), "resize-filter"),
        (lambda image: prepare(image.rotate(10)), "preprocessing"),
        (lambda image: prepare(image).astype("float64"), "preprocessing"),
    ],
)
def test_a_slip_before_the_model(compare, before, cause):
    (finding,) = compare(before).findings
    assert (finding.subject, finding.cause) == ("before the model", cause)


@pytest.mark.parametrize(
    ("slip", "words"),
    [(lambda x: x * 255, "divided by 255 before"), (lambda x: x[:, ::-1], "RGB, before it is")],
)
def test_a_slip_under_a_normalisation(slip, words):
    mean, std = (np.float32(v)[:, None, None] for v in ([0.5, 0.4, 0.3], [0.2, 0.25, 0.3]))
    pixels = np.random.default_rng(0).random((1, 3, 8, 8), "f")
    assert words in slip_between((pixels - mean) / std, (slip(pixels) - mean) / std, None).shown_by


def test_a_missing_softmax(compare):
    report = compare(own=lambda y: decide(y.softmax(-1)))
    assert {finding.cause for finding in report.findings} == {"output-activation"}


def test_a_slip_in_the_model(compare):
    (finding,) = compare(change=lambda model: model[3].reset_parameters()).findings
    assert (finding.subject, finding.cause) == ("in the model", "stale-weights")


@pytest.mark.parametrize(
    "after", [lambda y: decide(-y), lambda y: decide(y * 1.01), lambda y: 1 / 0]
)
def test_a_slip_after_the_model(compare, after):
    assert {finding.subject for finding in compare(after=after).findings} == {"after the model"}


@pytest.mark.parametrize(("factor", "subjects"), [(1, []), (2, ["in or after the model"])])
def test_one_file_for_two_modules(tmp_path, factor, subjects):
    body, head, x = nn.Linear(4, 3), nn.Linear(3, 2), torch.rand(2, 4)
    path = tmp_path / "m.onnx"
    torch.onnx.export(nn.Sequential(body, head), (x,), path, input_names=["x"], dynamo=False)
    session = onnxruntime.InferenceSession(path)
    report = compare_pipelines(
        lambda x: head(body(x)), lambda x: session.run(None, {"x": x.numpy()})[0] * factor, [x]
    )
    assert [finding.subject for finding in report.findings] == subjects
    with pytest.raises(UsageError, match="must return a result"):
        compare_pipelines(
            lambda x: (head(body(x)), None)[1],
            lambda x: (session.run(None, {"x": x.numpy()}), None)[1],
            [x],
        )


def test_the_page_shows_both_pictures(compare, tmp_path):
    compare(lambda image: prepare(image)[:, ::-1].copy()).save(tmp_path / "r.json")
    assert (
        page({"r": Report.load(tmp_path / "r.json")}).count('src="data:image/png;base64,iVBOR') == 2
    )


@pytest.mark.parametrize(
    ("expected", "inputs", "words"),
    [
        (nn.Tanh(), [], "inputs is empty"),
        (nn.Tanh(), "cat.png", "a list of raw inputs"),
        (nn.Tanh(), [torch.ones(2)], "did not call InferenceSession.run"),
        (torch.tanh, [torch.ones(2)], "called no nn.Module"),
        (nn.Tanh(), ["text"], "around PyTorch failed"),
    ],
)
def test_what_cannot_be_compared_is_refused(expected, inputs, words):
    with pytest.raises(UsageError, match=words):
        compare_pipelines(expected, lambda raw: raw, inputs)
