"""Stored reports: reading them, `diff`, `table` and the morning page."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from harness import Finding, Report, Result
from harness.cli import main

ROOT = Path(__file__).parents[2]
PASSED = Result("net", "dynamo", "real", "cpu", "state", "passed", margin=0.04)
DROPPED = Finding("state", "total", "the file drops the change").with_rows(next="lift it")
FAILED = PASSED.with_findings([DROPPED])
KNOWN = PASSED.with_findings([replace(DROPPED, known="It is dropped.")])
SKIPPED = replace(PASSED, status="skipped", reason="no GPU", margin=None)


def old_api(result):
    return replace(result, exporter="dynamo_export")


@pytest.fixture
def store(tmp_path):
    def save(name, results, torch="2.13.0"):
        Report(tuple(results), {"torch": torch, "onnxruntime": "1.32.0"}).save(tmp_path / name)
        return str(tmp_path / name)

    return save


@pytest.mark.parametrize(
    ("old", "new", "code", "section", "detail"),
    [
        ([PASSED], [FAILED], 1, "New failures", "state: the file drops the change |"),
        ([PASSED], [KNOWN], 1, "New failures", "known state"),
        ([KNOWN], [FAILED], 1, "New failures", "state"),
        ([], [FAILED], 1, "New failures", "state"),
        ([PASSED], [FAILED, PASSED], 1, "New failures", "state"),
        ([PASSED], [replace(PASSED, status="failed", reason="died")], 1, "New failures", "died"),
        (
            [FAILED],
            [FAILED.with_findings([replace(DROPPED, code="crash")])],
            1,
            "New failures",
            "crash",
        ),
        ([PASSED], [SKIPPED], 1, "Stopped running", "skipped: no GPU"),
        ([FAILED], [], 1, "Stopped running", "not in the new report"),
        ([PASSED], [replace(PASSED, lift="state")], 1, "Stopped running", "not in the new"),
        ([KNOWN], [PASSED], 0, "Fixed", "known state"),
        ([PASSED], [replace(PASSED, margin=0.5)], 0, "Error grew", "from 4% to 50%"),
        (
            [replace(PASSED, provider_share=1)],
            [replace(PASSED, provider_share=0.02)],
            0,
            "More nodes",
            "100% to 2%",
        ),
        ([SKIPPED], [KNOWN], 0, "Started running", "known"),
        (
            [old_api(PASSED), SKIPPED],
            [old_api(SKIPPED), KNOWN],
            1,
            "New failures",
            "dynamo_export -> dynamo",
        ),
    ],
)
def test_diff_sorts_each_change(store, capsys, old, new, code, section, detail):
    assert main(["diff", store("old.json", old), store("new.json", new)]) == code
    assert detail in capsys.readouterr().out.partition(f"### {section}")[2].partition("###")[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([FAILED], [FAILED]),
        ([FAILED], [KNOWN]),
        ([SKIPPED], []),
        ([replace(PASSED, margin=0.001)], [replace(PASSED, margin=0.01)]),
        ([old_api(PASSED), SKIPPED], [old_api(SKIPPED), PASSED]),
    ],
)
def test_what_is_no_change(store, capsys, old, new):
    assert main(["diff", store("old.json", old, "2.2.2"), store("new.json", new)]) == 0
    page = capsys.readouterr().out
    assert "No result changed" in page
    assert "| torch | 2.2.2 | 2.13.0 |" in page
    assert "onnxruntime" not in page


def test_the_table_has_a_column_per_version_in_order(store, capsys):
    odd = replace(PASSED, case="a|b <img> *c*")
    paths = [
        store("c.json", [KNOWN, odd]),
        store("b.json", [FAILED], "2.9.1"),
        store("a.json", [SKIPPED, replace(PASSED, check="export")], "2.9.1+cpu"),
    ]
    assert main(["table", *paths]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert "| torch 2.13.0 | 1.32.0 | 1 | 0 | 1 | 0 |" in lines
    assert lines[-4:] == [
        "| case | exporter | torch 2.9.1 (b) | torch 2.9.1 (a) | torch 2.13.0 |",
        "| --- | --- | --- | --- | --- |",
        r"| a\|b \<img\> \*c\* | dynamo | - | - | passed |",
        "| net | dynamo | **failed: state** | not run | known: state |",
    ]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-40], "is not JSON, or was cut short"),
        (lambda text: "", "is not JSON"),
        (lambda text: "[" * 100_000, "is not JSON"),
        (lambda text: '{"tests": []}', "is not an onnx-parity report"),
        (lambda text: '{"format": 1}', "report has no 'results'"),
        (lambda text: text.replace('"format": 2', '"format": 3'), "Upgrade onnx-parity"),
        (lambda text: text.replace('"failed"', '"ok"'), 'report.results[0].status cannot be "ok"'),
        (lambda text: text.replace("0.04", '"low"'), "margin cannot be"),
    ],
)
@pytest.mark.parametrize("command", ["diff", "table"])
def test_a_bad_file_is_misuse(store, capsys, command, damage, message):
    good, bad = store("good.json", [FAILED]), Path(store("bad.json", [FAILED]))
    bad.write_text(damage(bad.read_text()))
    assert main([command, good, str(bad)]) == 2
    error = capsys.readouterr().err
    assert "bad.json" in error
    assert message in error


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_unknown_fields_and_other_encodings_are_read(store, encoding):
    path = Path(store("report.json", [FAILED]))
    data = json.loads(path.read_text())
    data["results"][0]["added_later"] = 1
    path.write_text(json.dumps(data), encoding)
    assert Report.load(path).results == (FAILED,)


def test_a_stored_report_of_format_1_opens_whole():
    path = ROOT / "tests" / "stored" / "report-1.json"
    stored, loaded = (
        json.loads(path.read_text()),
        json.loads(json.dumps(Report.load(path).to_dict())),
    )
    assert loaded["environment"] == stored["environment"]
    for old, new in zip(stored["results"], loaded["results"], strict=True):
        for finding in new["findings"]:
            assert {finding.pop(name) for name in ("diagnosis", "cause", "softened_by")} == {None}
            assert finding.pop("names") == []
            headline, rows = finding.pop("headline"), finding.pop("rows")
            words = " ".join([headline, *(f"{label} {text}" for label, text in rows)]).split()
            assert ("\n" in headline, words) == (False, finding["message"].split())
        assert old == {key: new[key] for key in old}


def test_the_morning_page_notices_an_environment_that_went_missing(store, tmp_path):
    for name in ("old/a.json", "old/b.json", "new/a.json", "new/c.json"):
        store(name, [PASSED])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [ROOT / ".ci" / "morning-page", tmp_path / "old", tmp_path / "new"]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "PATH": path})
    assert done.returncode == 1
    assert done.stdout.startswith("# Regression in: b\n")
    for part in (
        "## b\n\n**Regression.**",
        "## a\n\n**No regression.**",
        "## c\n\nNo earlier",
        "| net |",
    ):
        assert part in done.stdout


def test_reading_reports_needs_neither_torch_nor_numpy():
    code = "import sys, harness.cli; print({'torch', 'numpy', 'onnx', 'filelock'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
