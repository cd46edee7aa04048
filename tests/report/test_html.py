"""The HTML report, as headless Chromium shows it."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from harness import Case, Finding, Report, Result, verify
from harness.cli import main
from models_zoo import faults
from tests.support import ZOO

HOSTILE = '<img src=x onerror="window.ran=1"></pre><script>window.ran=1</script>"&'


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def report():
    wrong = next(case for case in faults.CASES if case.name == "row_alias_update_ts")
    cases = wrong, ZOO["tied_lm"], Case(torch.nn.Linear(9, 9), torch.ones(2, 9), name="fine")
    reports = [verify(case, exporter="torchscript", examples=5) for case in cases]
    return Report(tuple(r for each in reports for r in each.results), reports[0].environment)


@pytest.fixture
def show(browser, tmp_path):
    page, events = browser.new_page(), []
    page.on("request", lambda request: request.url.startswith("file:") or events.append(request))
    page.on("pageerror", events.append)
    page.on("console", events.append)

    def show(*reports):
        paths = [str(tmp_path / f"{number}.json") for number in range(len(reports))]
        for each, path in zip(reports, paths, strict=True):
            each.save(path)
        assert main(["html", *paths, "-o", str(tmp_path / "report.html")]) == 0
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield show
    page.close()
    assert events == []


def visible(page, selector):
    return page.locator(f"{selector}:visible").all_inner_texts()


def test_it_opens_on_the_verdict_and_shows_the_failure(show, report):
    page = show(report)
    assert page.locator("h1").inner_text() == "Failed: errors in 2 of 3 cases"
    assert page.locator("h1").bounding_box()["y"] < 100
    assert visible(page, "#grid tbody th") == ["row_alias_update_ts", "tied_lm", "fine"]
    assert "%" in page.locator("#grid td.passed:visible").inner_text()
    assert page.locator("svg.map rect.level9").count() > 0
    assert page.locator("svg.trail .name").text_content() == "first wrong node: /Tanh"
    assert "duplicated" in page.locator(".result.failed .weights table").inner_text()
    assert "no CUDAExecutionProvider" in page.content() or "does not work" in page.content()


def test_the_filters(show, report):
    older = replace(
        report,
        environment={"torch": "2.9.1"},
        results=tuple(r for r in report.results if r.case == "fine"),
    )
    page = show(older, report)
    assert len(visible(page, "#grid thead th")) == 3
    page.check("#idle")
    assert len(visible(page, "#grid thead th")) == 5
    page.select_option("#version", "torch 2.9.1")
    assert visible(page, "#grid tbody th") == ["fine"]
    page.select_option("#version", "")
    page.select_option("#status", "failed")
    page.fill("#case", "TIED")
    assert visible(page, "#grid tbody th") == ["tied_lm"]
    assert len(visible(page, ".result")) == 1


def test_text_from_a_model_stays_text(show, report):
    failed = next(r for r in report.results if r.findings and r.findings[0].diagnosis.trail)
    diagnosis = failed.findings[0].diagnosis
    diagnosis = replace(diagnosis, trail=(replace(diagnosis.trail[0], node=HOSTILE),))
    finding = Finding("value", HOSTILE, HOSTILE, node=HOSTILE, diagnosis=diagnosis)
    result = Result(HOSTILE, HOSTILE, HOSTILE, HOSTILE, "outputs", "failed", HOSTILE, (finding,))
    page = show(Report((result,), {"torch": HOSTILE, HOSTILE: HOSTILE}))
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert page.evaluate("window.ran") is None
    assert visible(page, "#grid tbody th") == [HOSTILE]
    assert page.locator("pre").inner_text() == f"error: value: {HOSTILE}"


def test_a_run_in_which_nothing_ran_has_not_passed(show):
    skipped = Result("net", "dynamo_export", "real", None, "export", "skipped", "no such exporter")
    page = show(Report((skipped,)))
    assert page.locator("h1").inner_text() == "Not passed: no check ran"
    assert "no such exporter" in page.locator("body").inner_text()


def test_a_report_of_format_1_opens(show):
    page = show(Report.load(Path(__file__).parent.with_name("stored") / "report-1.json"))
    assert visible(page, "#grid tbody th")


def test_a_rounded_file_that_passes_shows_what_its_rounding_costs(show, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    torch.manual_seed(0)
    case = Case(torch.nn.Linear(32, 32, bias=False), (torch.randn(4, 32),))
    torch.onnx.export(case.model, case.args, tmp_path / "fp32.onnx", dynamo=False)
    quantize_dynamic(tmp_path / "fp32.onnx", tmp_path / "int8.onnx", reduce_range=True)
    page = show(verify(case, onnx=tmp_path / "int8.onnx", examples=0))
    assert visible(page, "h1") == ["Passed: no error in 1 of 1 case"]
    assert any(cell.startswith("cosine 0.99") for cell in visible(page, "td"))
    assert any("the same function" in cell for cell in visible(page, "td"))
    assert visible(page, "#filters") == []
