"""`replay --case`, `parity_export` and `export` see the same file and verdict as `verify`."""

import json
from pathlib import Path

import onnx
import pytest
import torch

from harness import Case, export
from harness.cli import main
from harness.pipeline.replay import fault_of_target
from harness.report.bundle.folder import read
from tests.support import check, impostor, module

pytestmark = pytest.mark.usefixtures("own_import_path")

HEAD = "import torch, harness\nfrom torch._subclasses.fake_tensor import FakeTensor\n"
# Its constructor takes another path on fake tensors, so only the fake export is wrong.
WRONG_IF_FAKE = """
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)
        self.gain = 3 if isinstance(self.linear.weight, FakeTensor) else 2
    def forward(self, x): return self.linear(x) * self.gain
case = harness.Case(Net, torch.randn(2, 4))
"""
# Its export is a few ulp off, which only a fixed tolerance minds.
SLIGHTLY_OFF = """
class Net(torch.nn.Module):
    def forward(self, x): return x * (1 + 1e-6 * torch.onnx.is_in_onnx_export())
case = harness.Case(Net(), torch.arange(1.0, 5))
"""


def bundle_of(source, *flags):
    Path("cases.py").write_text(HEAD + source)
    assert main(["verify", "cases.py", "--examples=0", "--diagnose=0", *flags]) == 1
    (folder,) = Path("parity-out").glob("[!.]*")
    return folder


def edit(folder, change):
    about = json.loads((folder / "bundle.json").read_text())
    change(about)
    (folder / "bundle.json").write_text(json.dumps(about))


def replay(folder):
    return main(["replay", str(folder), "--case", "cases.py"])


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_replay_keeps_fake_mode():
    folder = bundle_of(WRONG_IF_FAKE, "--mode=fake")
    assert replay(folder) == 1
    edit(folder, lambda about: about["job"].update(modes=["real"]))
    assert replay(folder) == 0


def test_replay_keeps_a_fixed_tolerance():
    folder = bundle_of(SLIGHTLY_OFF, "--exporter=torchscript", "--rtol=1e-8")
    assert replay(folder) == 1
    edit(folder, lambda about: about["job"].update(rtol=None))
    assert replay(folder) == 0


def test_replay_keeps_the_providers_options(monkeypatch):
    from harness.runtime.process import Worker

    flags = "--exporter=torchscript", "--rtol=1e-8", "--provider=cpu:use_arena=0"
    folder, request, opened = bundle_of(SLIGHTLY_OFF, *flags), Worker.request, []

    def watched(self, header, *rest):
        opened.extend([header["options"]] if header["do"] == "open" else [])
        return request(self, header, *rest)

    monkeypatch.setattr(Worker, "request", watched)
    assert fault_of_target("cases.py", Path(folder), read(Path(folder)), None, False)
    assert opened
    assert all(options == {"use_arena": "0"} for options in opened)


def test_replay_cannot_tell_without_the_bundles_provider(capsys):
    folder = bundle_of(SLIGHTLY_OFF, "--exporter=torchscript", "--rtol=1e-8")
    edit(folder, lambda about: about["job"].update(providers=[["coreml", {}]]))
    assert replay(folder) == 2
    assert "has no CoreMLExecutionProvider" in capsys.readouterr().err


def test_a_bundle_cannot_choose_a_program_or_a_folder():
    folder = bundle_of(SLIGHTLY_OFF, "--exporter=torchscript", "--rtol=1e-8")
    edit(folder, lambda about: about["job"].update(runtime_python="absent", bundles="theirs"))
    assert replay(folder) == 1
    assert not Path("theirs").exists()


def test_parity_export_loads_the_file_that_the_case_was_fitted_to(parity_export, tmp_path):
    case = Case(module(lambda self, x: x * 2), torch.ones(2))
    case.fitted_to = impostor(case, lambda self, x: x * 5, tmp_path)
    artifact, session = parity_export(case)
    assert (artifact.path, session(torch.ones(2))["output"].tolist()) == (case.fitted_to, [5, 5])

    _, session = parity_export(case, exporter="torchscript")
    assert session(torch.ones(2))["output"].tolist() == [2, 2]


def test_export_binds_an_exporter_functions_outputs_as_verify_does(tmp_path):
    def only_the_second(model, args, kwargs, path):
        torch.onnx.export(model, args, path, dynamo=False)
        proto = onnx.load(path)
        del proto.graph.output[0]
        onnx.save(proto, path)

    case = Case(module(lambda self, x: (x * 2, x.sum(0))), torch.randn(2, 3))
    (missing,) = check(case, exporter=only_the_second, diagnose=False).findings
    (port,) = export(case, tmp_path / "m.onnx", exporter=only_the_second).schema.outputs
    assert (missing.subject, port.source) == ("output.0", "output.1")
