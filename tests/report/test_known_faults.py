"""Known faults match narrowly, go stale, and are read as people save them."""

from pathlib import Path

import pytest
import torch

import models_zoo.faults
from harness import Case, Finding, Result, UsageError
from harness.report.known import load_known_faults, mark_known, misspelt, stale_faults
from tests.support import ZOO, check, result, running_total

ENTRY = '[[fault]]\ncase = "net"\ncode = "state"\nreason = "Dropped."\n'
PASSED = Result("net", "dynamo", "real", "cpu", "state", "passed")
FAILED = PASSED.with_findings([Finding("state", "total", "the file drops the change")])


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8"):
        (tmp_path / "known.toml").write_bytes(text.encode(encoding))
        return load_known_faults(tmp_path / "known.toml")

    return from_text


@pytest.mark.parametrize(
    ("matching", "other"),
    [
        ('exporter = "Dynamo"', 'exporter = "torchscript"'),
        ('mode = ["real", "fake"]', 'mode = "fake"'),
        ('provider = "CPUExecutionProvider"', 'provider = "cuda"'),
        ('lift = "none"', 'lift = "state"'),
        ('check = "state"', 'check = "outputs"'),
        ('subject = "total"', 'subject = "other"'),
        ('message = "drops"', 'message = "differs"'),
        ('torch = ">=2.2"', 'torch = "<2.2"'),
        ('onnxruntime = ">=1,<99"', 'onnxruntime = "==0.1"'),
    ],
)
def test_each_key_narrows_the_match(load, matching, other):
    assert mark_known(FAILED, load(ENTRY + matching)).status == "known"
    assert mark_known(FAILED, load(ENTRY + other)).status == "failed"


def test_a_different_failure_of_the_same_case_still_fails(load):
    both = FAILED.with_findings([*FAILED.findings, Finding("value", "output", "differs")])
    marked = mark_known(both, load(ENTRY))
    assert marked.status == "failed"
    assert marked.describe() == "net [dynamo, real, cpu]: value: differs"


def test_an_entry_is_stale_only_if_its_check_ran_and_passed(load):
    faults = load(ENTRY)
    assert stale_faults(faults, [PASSED]) == list(faults)
    assert stale_faults(faults, [PASSED, FAILED]) == []
    assert stale_faults(faults, [PASSED.with_findings([Finding("crash", "model", "")])]) == []
    assert stale_faults(faults, [Result("net", "dynamo", "real", "cpu", "state", "skipped")]) == []
    assert stale_faults(faults, [Result("net", "dynamo", "real", None, "ties", "passed")]) == []


def test_each_case_of_a_list_goes_stale_on_its_own(load):
    faults = load(ENTRY.replace('"net"', '["net", "other"]'))
    results = [FAILED, Result("other", "dynamo", "real", "cpu", "state", "passed")]
    assert [fault.case for fault in stale_faults(faults, results)] == ["other"]


def test_a_near_name_is_suspect_only_beside_a_failure(load):
    faults = load(ENTRY.replace("net", "nets"))
    (hint,) = misspelt(faults, [FAILED])
    assert hint.endswith("Did you mean 'net'?")
    assert not list(misspelt(faults, [PASSED]))


def test_verify_reports_a_known_fault_without_failing(tmp_path):
    (tmp_path / "known.toml").write_text(ENTRY)
    report = check(
        Case(running_total(), torch.ones(4), name="net"), known_faults=tmp_path / "known.toml"
    )
    assert report.ok
    assert (result(report, "state").status, report.findings[0].known) == ("known", "Dropped.")


@pytest.mark.parametrize(
    ("text", "match"),
    [
        ("[[fault]", "not valid TOML.*line 1"),
        (ENTRY.replace("[[fault]]", "[fault]"), "double brackets"),
        (ENTRY.replace("fault", "faults"), "Did you mean 'fault'"),
        (ENTRY.replace('reason = "Dropped."', ""), "entry 1: 'reason' is missing"),
        (ENTRY.replace("Dropped.", " "), "non-empty string"),
        (ENTRY.replace("state", "stat"), "Did you mean 'state'"),
        (ENTRY + ENTRY + 'exportr = "dynamo"', "entry 2: .*Did you mean 'exporter'"),
        (ENTRY + 'mode = "meta"', "Unknown mode"),
        (ENTRY + 'torch = "2.6"', "not a version range"),
        (ENTRY + 'torch = "<1"\nonnx = 1.2', "string in quotes"),
        ("format = 3\n" + ENTRY, "has format 3"),
    ],
)
def test_a_malformed_file(load, text, match):
    with pytest.raises(UsageError, match=f"known.toml.*{match}"):
        load(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(load, encoding):
    assert load(ENTRY.replace("\n", "\r\n"), encoding) == load(ENTRY)


def test_the_suites_entries_name_real_cases():
    faults = load_known_faults(Path(__file__).parents[2] / "suites" / "known_faults.toml")
    upstream = {case.name for case in models_zoo.faults.CASES}
    assert {fault.case for fault in faults} - ZOO.keys() - upstream == {"distilgpt2"}
