"""The quick forms of benchmarks/robustness.py."""

from tests import damaged_files, odd_cases


def test_an_odd_case_gives_a_report_or_a_usage_error(tmp_path):
    outcomes = {odd_cases.outcome(seed, tmp_path) for seed in range(40)}
    assert outcomes == {"passed", "failed", "refused"}


def test_a_damaged_file_is_read_or_refused(tmp_path):
    sound = damaged_files.originals(tmp_path)
    outcomes = {damaged_files.outcome(seed, tmp_path, sound) for seed in range(1000)}
    assert outcomes == {"read", "refused"}


def test_a_damaged_model_never_ends_verify(tmp_path):
    sound = damaged_files.originals(tmp_path)
    verdicts = {damaged_files.verdict_on_model(seed, tmp_path, sound) for seed in range(100)}
    assert verdicts >= {"failed", "refused"}


def test_damage_that_the_long_runs_found(tmp_path):
    sound = damaged_files.originals(tmp_path)
    assert damaged_files.verdict_on_model(146, tmp_path, sound) == "refused"
    assert {damaged_files.outcome(seed, tmp_path, sound) for seed in (26565, 86541)} == {"refused"}
