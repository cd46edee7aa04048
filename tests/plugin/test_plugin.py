"""The plugin, driven as a downstream project would drive it."""

import json

import pytest

CASES = """
import os
import torch
from harness import Case

class Plain(torch.nn.Linear):
    def forward(self, x):
        if torch.jit.is_tracing():
            with open("exports.log", "a") as log:
                log.write("plain\\n")
        return super().forward(x)

class Total(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        self.total.add_(x)
        return x * 2

plain = Case(Plain(2, 2), torch.randn(3, 2), name="plain")
total = Case(Total(), torch.randn(2), name="total")
"""
TESTS = """
import pytest

@pytest.mark.parametrize("check", ["outputs", "state", "ties"])
def test_model(parity, parity_case, check, parity_provider):
    parity(parity_case, exporter="torchscript", checks=[check], providers=[parity_provider])
"""
KNOWN = '[[fault]]\ncase = "{}"\ncode = "state"\nreason = "It is dropped."\n'


@pytest.fixture
def project(pytester):
    pytester.makeconftest('pytest_plugins = ["harness.plugin"]')
    pytester.makeini("[pytest]\nparity_cases = cases\nparity_known_faults = known.toml")
    pytester.makepyfile(cases=CASES, test_models=TESTS)
    pytester.makefile(".toml", known="")
    return pytester


def run(project, *arguments):
    return project.runpytest_subprocess("--parity-report=out/report.json", *arguments)


def stored(project):
    return json.loads((project.path / "out" / "report.json").read_text())


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_run_exports_once_reports_everything_and_fails_on_a_fault(project, workers):
    outcome = run(project, "-n", workers, "-W", "error", "--parity-provider=cpu")
    outcome.assert_outcomes(passed=4, failed=1, skipped=1)
    outcome.stdout.fnmatch_lines(
        [
            "*total [[]torchscript, real, cpu]: state: the model changes total*",
            "check*passed*failed*known*skipped",
            "total*4*1*0*1",
            "*1  the model changes no state and no input",
            "FAILED test_models.py::test_model[[]total-state-cpu]*",
        ]
    )
    assert "harness/report/results.py" not in outcome.stdout.str()
    assert "Captured" not in outcome.stdout.str()
    assert (project.path / "exports.log").read_text() == "plain\n"
    report = stored(project)
    assert (report["format"], report["environment"]["seed"], len(report["results"])) == (2, 0, 6)


@pytest.mark.parametrize("workers", ["0", "2"])
@pytest.mark.nightly
def test_a_cases_exports_are_freed_after_its_last_test(project, workers, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(project.mkdir("scratch")))
    project.makepyfile(
        test_models="""
        import pathlib, time, pytest

        def files():
            return list(pathlib.Path("scratch").glob("onnx-parity-*/**/model.onnx"))

        @pytest.mark.parametrize("again", range(3))
        def test_shares(parity, parity_case, again):
            parity(parity_case, exporter="torchscript", checks=["export"])
            assert files()

        def test_afterwards():
            for _ in range(600):  # the other worker may still be at it
                if pathlib.Path("exports.log").exists() and not files():
                    return
                time.sleep(0.1)
            assert not files()
        """
    )
    run(project, "-n", workers).assert_outcomes(passed=7)
    assert (project.path / "exports.log").read_text() == "plain\n"
    assert not list((project.path / "scratch").glob("onnx-parity-*"))


@pytest.mark.parametrize(
    ("cases", "text"),
    [("plain, copy.copy(plain)", "*2 cases are called 'plain'*"), ("[plain]", "*not list*")],
)
def test_a_marker_needs_cases_with_names_of_their_own(project, cases, text):
    project.makepyfile(
        test_models=f"""
        import copy, pytest
        from cases import plain

        @pytest.mark.parity_cases({cases})
        def test_marked(parity, parity_case):
            parity(parity_case)
        """
    )
    run(project).stdout.fnmatch_lines([text, "*1 error*"])


def test_a_known_fault_is_an_expected_failure(project):
    project.makefile(".toml", known=KNOWN.format("total"))
    outcome = run(project, "-k", "total and state and cpu", "--parity-fail-stale")
    outcome.assert_outcomes(xfailed=1)
    assert outcome.ret == 0
    asked = [r for r in stored(project)["results"] if r["is_asked"]]
    assert [(r["status"], r["reason"]) for r in asked] == [("known", "It is dropped.")]


@pytest.mark.nightly
def test_a_stale_entry_is_reported_and_can_fail_the_run(project):
    project.makefile(".toml", known=KNOWN.format("plain").replace("state", "value"))
    for flags, code in (([], 0), (["--parity-fail-stale"], 1)):
        outcome = run(project, "-k", "plain and outputs", *flags)
        stale = "stale expected failure: known.toml, entry 1 (plain, value)*"
        outcome.stdout.fnmatch_lines([stale])
        assert outcome.ret == code


@pytest.mark.nightly
def test_a_model_that_a_test_changed_is_exported_again(project):
    project.makepyfile(
        test_models="""
        def test_twice(parity, parity_case):
            parity(parity_case, exporter="torchscript")
            parity_case.model.bias.data.add_(1)
            parity(parity_case, exporter="torchscript")
        """
    )
    run(project, "-k", "plain").assert_outcomes(passed=1)
    assert (project.path / "exports.log").read_text() == "plain\n" * 2


def test_misuse_and_a_dead_worker_are_in_the_report(project):
    project.makepyfile(
        test_models="""
        import os
        from cases import plain

        def test_misuse(parity):
            parity(plain, exporer="dynamo")

        def test_dies(parity):
            os._exit(1)
        """
    )
    run(project, "-n", "1").assert_outcomes(failed=2)
    reasons = " ".join(r["reason"] for r in stored(project)["results"] if r["status"] == "failed")
    assert "Did you mean 'exporter'" in reasons
    assert "worker died" in reasons


def test_a_malformed_known_fault_file_stops_the_run(project):
    project.makefile(".toml", known="[[fault]]")
    outcome = run(project)
    assert outcome.ret == pytest.ExitCode.USAGE_ERROR
    outcome.stderr.fnmatch_lines(["*known.toml, entry 1: 'case' is missing*"])


def test_an_unrelated_test_does_not_import_torch(project):
    project.makepyfile(
        test_models="import sys\ndef test(): assert not {'torch', 'numpy'} & {*sys.modules}"
    )
    project.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.mark.nightly
def test_a_test_whose_provider_never_ran_is_not_a_pass(project):
    project.makepyfile(
        test_models="""
        def test_all_checks(parity, parity_case, parity_provider):
            parity(parity_case, exporter="torchscript", providers=[parity_provider])
        """
    )
    counts = run(project, "-k", "plain", "-m", "cuda").parseoutcomes()
    ran = any(
        r["provider"] == "cuda" and r["status"] == "passed" for r in stored(project)["results"]
    )
    assert counts == {"passed" if ran else "skipped": 1, "deselected": 3}


@pytest.mark.nightly
def test_settings_and_known_faults_come_from_pyproject(pytester):
    pytester.makeconftest('pytest_plugins = ["harness.plugin"]')
    pytester.makepyprojecttoml(
        '[tool.pytest.ini_options]\n[tool.onnx-parity]\ncases = "cases"\nexamples = 2\n'
        'exporter = "torchscript"\n' + KNOWN.format("total").replace("[[", "[[tool.onnx-parity.")
    )
    pytester.makepyfile(
        cases=CASES,
        test_suite="from harness.suite import *",
        test_own="""
        import pytest, torch
        from cases import plain, total

        def test_session(parity_export, parity):
            artifact, session = parity_export(plain)
            assert parity(plain, onnx=artifact, examples=0).ok
            x = torch.ones(3, 2)
            assert session(x)["output"] == pytest.approx(plain.model(x).detach().numpy())
            with pytest.raises(Exception, match="onnxruntime failed running"):
                session.run({artifact.schema.inputs[0].name: x.long()})
        """,
    )
    outcome = run(pytester, "-W", "error", "-s", "-k", "state or outputs or session")
    outcome.assert_outcomes(passed=3, xfailed=1, skipped=1)
    assert outcome.errlines == []
    assert {result["exporter"] for result in stored(pytester)["results"]} == {"torchscript", "file"}


def test_a_fixture_without_the_plugin_gives_the_line_to_add(pytester):
    pytester.makepyfile(
        test_suite="from harness.suite import parity, parity_case, test_export",
        test_import="from harness import parity",
    )
    outcome = pytester.runpytest_subprocess("--continue-on-collection-errors", "-rN")
    outcome.assert_outcomes(errors=2)
    assert outcome.stdout.str().count('conftest.py: pytest_plugins = ["harness.plugin"]') == 2
