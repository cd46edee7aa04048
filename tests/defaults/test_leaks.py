"""What is made to be shared holds no more of the user's than it needs."""

import subprocess
from pathlib import Path

import pytest

COMMENT = "the price list of a customer"
IDS = [20417, 31337, 27182, 14142]
CASES = f"""\
import torch
from harness import Case

class Net(torch.nn.Module):
    def forward(self, x):
        # {COMMENT}
        return x.tanh()

class Shifted(torch.nn.Module):
    def forward(self, ids):
        return ids + 7

net = Case(Net(), (torch.randn(2, 4),), name="net")
tokens = Case(Shifted(), (torch.tensor([{IDS}]),), name="tokens")
"""
TOOL = """\
def careless(model):
    for node in model.graph.node:
        node.op_type = {"Tanh": "Sigmoid", "Add": "Sub"}.get(node.op_type, node.op_type)
"""


@pytest.fixture(autouse=True)
def project(in_tmp_path):
    Path("cases.py").write_text(CASES)
    Path("tool.py").write_text(TOOL)


@pytest.fixture
def bundle(command):
    assert command("verify", "cases.py:net", "--pass=tool.py:careless", "--examples=0") == 1
    (file,) = Path("parity-out").glob("*/bundle.json")
    return file.parent


def holding(folder, text):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return sorted(str(f.relative_to(folder)) for f in files if text.encode() in f.read_bytes())


def test_a_bundle_holds_no_absolute_path(bundle, tmp_path):
    """Search a bundle for the project's folder."""
    assert not holding(bundle, str(tmp_path))


def test_a_bundle_holds_no_comment(bundle):
    """Search a bundle for a comment above the faulty line."""
    assert not holding(bundle, COMMENT)


def test_git_leaves_the_bundles_out(bundle):
    """Ask git about a bundle in parity-out."""
    subprocess.run(["git", "init", "--quiet"], check=True)
    line = ["git", "-c", "core.excludesFile=", "check-ignore", "--quiet", bundle / "model.onnx"]
    assert subprocess.run(line, check=False).returncode == 0


def test_a_shrunk_script_holds_no_token_ids(command):
    """`shrink` a fault that any ids would show."""
    assert command("shrink", "cases.py:tokens", "bug", "--pass=tool.py:careless") == 0
    assert not [number for number in IDS if holding("bug", str(number))]
