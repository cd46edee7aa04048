"""Each `python` block of the manual runs."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize("code", SAMPLES)
def test_sample(code, tmp_path, monkeypatch):
    assert "assert" in code
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "sample"})
