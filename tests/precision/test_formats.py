"""Each of onnxruntime's formats is silent when right, and shows a fault far below its rounding."""

import copy

import pytest

from tests.precision.lowering import FORMS, case_of, lowered
from tests.support import check, result

CONVOLVING = [form for form in FORMS if form.startswith(("half", "Q")) or form == "dynamic"]
PAIRS = [
    *(("encoder", form) for form in FORMS),
    *(("pictures", form) for form in CONVOLVING),
    *(("recurrent", form) for form in ("dynamic", "dynamic by channel")),
]


@pytest.mark.parametrize(("kind", "form"), PAIRS)
def test_a_right_file_is_silent_and_a_slight_fault_shows(kind, form, tmp_path):
    case = case_of(kind)
    report = check(case, onnx=lowered(case, tmp_path, form), examples=12, diagnose=False)
    assert report.ok, report
    assert [finding.message for finding in report.findings if finding.code == "value"] == []
    reason = result(report, "outputs").reason
    assert "it is the same function" in reason
    assert "as its bit widths predict" in reason

    (wrong := copy.deepcopy(case.model)).scale *= 1.01
    path = lowered(case, tmp_path, form, wrong, "wrong")
    finding, *_ = result(check(case, onnx=path, diagnose=False), "outputs").findings
    assert finding.headline.startswith("without its rounding, ")
