"""The zoo's own promises, and the public names."""

import pytest
import torch

import harness
import models_zoo


def test_the_public_names_are_pinned():
    assert harness.__all__ == [
        "Artifact",
        "Case",
        "ExportError",
        "Finding",
        "Report",
        "Result",
        "UsageError",
        "attach_weights",
        "cases_of_script",
        "compare_pipelines",
        "export",
        "fix",
        "hf_case",
        "input_strategy",
        "kit",
        "record",
        "repair",
        "verify",
        "yolo_case",
    ]
    assert all(getattr(harness, name).__name__ == name for name in harness.__all__)


def test_there_are_at_least_40_cases_with_their_own_names():
    assert len({case.name for case in models_zoo.CASES}) == len(models_zoo.CASES) >= 40


@pytest.mark.parametrize("case", models_zoo.CASES, ids=lambda case: case.name)
def test_a_case_says_why_and_has_distinct_seeded_weights(case):
    assert len(case.model.__doc__.splitlines()) == 1
    first, second = ([*case.model().parameters()] for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    values = {tuple(parameter.flatten().tolist()) for parameter in first}
    on_purpose = case.name in ("equal_but_untied", "storage_tie")
    assert len(values) == len(first) - on_purpose
