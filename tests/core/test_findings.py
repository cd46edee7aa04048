"""A finding's message is its headline and rows."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import Case, Finding, Report, UsageError
from harness.core.findings import as_text
from harness.core.migrations import parts_of
from harness.report.known import load_known_faults, stale_faults
from tests.support import check, result, running_total

ENTRY = '[[fault]]\ncase = "Net"\ncode = "state"\ncause = "{}"\nreason = "Known."'


def test_rows_make_the_message():
    finding = Finding("value", "y", "y differs").with_rows(worst="[0]", none=None, input="a\nb")
    assert finding.message == "y differs\n  worst   [0]\n  input   a\n          b"
    assert parts_of(finding.message) == ("y differs", [["worst", "[0]"], ["input", "a\nb"]])


@settings(max_examples=200, derandomize=True, database=None)
@given(st.lists(st.sampled_from(["a", " ", "\n", "\n  next    ", "\n  x "])).map("".join))
def test_any_stored_message_keeps_its_words(message):
    assert as_text(*parts_of(message)) == message


def test_the_cause_is_stored_and_matched(tmp_path):
    case, file = Case(running_total(), torch.ones(4)), tmp_path / "known.toml"
    statuses = []
    for cause in ("Dropped_State", "wrong-state"):
        file.write_text(ENTRY.format(cause))
        report = check(case, known_faults=file, diagnose=False)
        statuses.append(result(report, "state").status)
    assert statuses == ["known", "failed"]

    report.save(tmp_path / "report.json")
    (loaded,) = Report.load(tmp_path / "report.json").findings
    assert (loaded.cause, loaded.rows) == ("dropped-state", report.findings[0].rows)

    file.write_text(ENTRY.format("droped-state"))
    with pytest.raises(UsageError, match="Did you mean 'dropped-state'"):
        check(case, known_faults=file)


def test_an_entry_whose_message_no_longer_matches_says_so(tmp_path):
    entry = ENTRY.replace('cause = "{}"', 'message = "other words"')
    (file := tmp_path / "known.toml").write_text(entry)
    report = check(Case(running_total(), torch.ones(4)), known_faults=file)
    (finding,) = report.findings
    assert stale_faults(load_known_faults(file), report.results) == []
    assert "known.toml, entry 1 matches but for its message" in finding.message
    assert 'cause = "dropped-state"' in finding.message
    assert (finding.known, finding.stage) == (None, "translate")
