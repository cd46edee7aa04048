"""Each path that a command writes to, set to each file that it reads."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from harness import Case, export, verify
from harness.cli import _parser, main

CASES = """\
import torch
from harness import Case

model = torch.nn.Linear(32, 32).eval()
model.load_state_dict(torch.load("best.pth.tar"))
net = Case(model, (torch.ones(2, 32),), name="net")
"""
COMMON = ["cases.py", "best.pth.tar", "pyproject.toml"]
JUDGING = "--inputs=real.npz --known-faults=known.toml"
GIVEN = [*COMMON, "net.onnx", "net.onnx.data"]
JUDGED = [*GIVEN, "real.npz", "known.toml"]
# A command line with {} for an output, and the files that it reads.
RUN_OUTPUTS = "--json", "--html", "--save-case"
WRITES = {
    **{
        f"verify cases.py --onnx=net.onnx {JUDGING} {flag}={{}}": JUDGED
        for flag in ("--json", "--html", "--bundles")
    },
    "verify cases.py --recipe=net.recipe.json --pass=tool.py:keep --json={}": [
        "net.recipe.json",
        "tool.py",
    ],
    "verify net.onnx --onnx=other.onnx --json={}": ["net.onnx", "net.onnx.data", "other.onnx"],
    "verify net.pt2 --html={}": ["net.pt2"],
    "export cases.py {} --recipe=net.recipe.json": [*COMMON, "net.recipe.json"],
    "export cases.py {} --mode=fake --checkpoint=weights.bin": ["weights.bin"],
    "export net.pt2 {}": ["net.pt2"],
    f"fix cases.py {{}} --onnx=net.onnx {JUDGING}": JUDGED,
    "fix net.onnx {} --onnx=other.onnx": ["net.onnx", "net.onnx.data", "other.onnx"],
    **{
        f"fix cases.py new.onnx --onnx=net.onnx {flag}={{}}": GIVEN for flag in ("--json", "--html")
    },
    "repair cases.py net.onnx {}": [*COMMON, "net.onnx.data"],
    **{f"repair cases.py net.onnx new.onnx {flag}={{}}": GIVEN for flag in ("--json", "--html")},
    "attach bare.onnx weights.bin {}": ["bare.onnx", "weights.bin"],
    f"kit cases.py {{}} --onnx=net.onnx {JUDGING}": JUDGED,
    "kit cases.py new --onnx=net.onnx --json={}": GIVEN,
    "shrink cases.py {} --inputs=real.npz": [*COMMON, "real.npz"],
    "hunt --only=sin --out={}": ["pyproject.toml"],
    **{f"run {flag}={{}} cases.py": ["cases.py", "pyproject.toml"] for flag in RUN_OUTPUTS},
    "html report.json -o {}": ["report.json"],
    "catalogue --reports=links.toml --out={}": ["links.toml"],
}
WRITE_NOTHING = {"replay", "providers", "install", "diff", "table"}  # where a user says


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    case = Case(torch.nn.Linear(32, 32).eval(), (torch.ones(2, 32),))
    for name in ("best.pth.tar", "weights.bin"):
        torch.save(case.model.state_dict(), folder / name)
    export(case, folder / "net.onnx", "torchscript", external_data=True)
    export(case, folder / "other.onnx", "torchscript")
    export(case, folder / "bare.onnx", mode="fake")
    verify(case, onnx=folder / "net.onnx", examples=0).save(folder / "report.json")
    torch.export.save(torch.export.export(case.model, case.args), folder / "net.pt2")
    np.savez(folder / "real.npz", input=np.zeros((2, 32), "f"))
    texts = {
        "cases.py": CASES,
        "tool.py": "def keep(model):\n    return model\n",
        "pyproject.toml": "[tool.onnx-parity]\nexamples = 0\n",
        "known.toml": "format = 1\n",
        "links.toml": "# none\n",
        "net.recipe.json": '{"format": 1, "steps": []}',
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    return folder


def names_of(file):
    Path("link.onnx").symlink_to(file)
    os.link(file, "twin.json")
    yield from (file, f"../{Path.cwd().name}/{file}", "link.onnx", "twin.json")
    for link in ("link.onnx", "twin.json"):
        Path(link).unlink()


def test_the_table_has_every_command():
    _, commands = _parser()
    assert {line.split()[0] for line in WRITES} | WRITE_NOTHING == {*commands.choices}


@pytest.mark.parametrize("line", WRITES)
def test_no_output_replaces_an_input(line, project, capsys):
    shutil.copytree(project, ".", dirs_exist_ok=True)
    before = {file.name: file.read_bytes() for file in project.iterdir()}
    for file in WRITES[line]:
        for name in names_of(file):
            assert main(line.format(name).split()) == 2, name
            assert {file, Path(name).name} & {*re.findall(r"[\w.]*\w", capsys.readouterr().err)}
    after = {file.name: file.read_bytes() for file in Path().iterdir() if file.is_file()}
    assert after == before
