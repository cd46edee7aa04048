"""An output must not cost the user an input, another model's data, a link or a file's mode."""

import os
import stat
from contextlib import suppress
from pathlib import Path

import onnx
import pytest
import torch

from harness import Case, UsageError, export


def linear(seed=0):
    torch.manual_seed(seed)
    return Case(torch.nn.Linear(16, 16).eval(), (torch.randn(2, 16),))


@pytest.fixture
def exported(cases, command):
    assert command("export", "cases.py", "net.onnx") == 0
    return Path("net.onnx")


def assert_spared(path, command, *words):
    before = Path(path).read_bytes()
    code = command(*words)
    is_whole = Path(path).read_bytes() == before
    assert is_whole, f"{path} was replaced, and the exit code is {code}"
    assert code != 0


def test_repair_spares_the_case_file(exported, command):
    """`repair cases.py net.onnx cases.py`."""
    assert_spared("cases.py", command, "repair", "cases.py", exported, "cases.py", "--examples=0")


def test_repair_spares_a_checkpoint(exported, command):
    """`repair cases.py net.onnx best.pt`."""
    torch.save(linear().model.state_dict(), "best.pt")
    assert_spared("best.pt", command, "repair", "cases.py", exported, "best.pt", "--examples=0")


def test_attach_spares_the_case_file(cases, command):
    """`attach bare.onnx best.pt cases.py`."""
    export(case := linear(), "bare.onnx", mode="fake")
    torch.save(case.model.state_dict(), "best.pt")
    assert_spared(cases, command, "attach", "bare.onnx", "best.pt", cases)


def test_fix_spares_the_checkpoint_that_the_case_loads(cases, command):
    """`fix cases.py best.pth.tar`, which the case loads."""
    torch.save(torch.nn.Sequential(linear().model).state_dict(), "best.pth.tar")
    cases.write_text(cases.read_text() + 'model.load_state_dict(torch.load("best.pth.tar"))\n')
    assert_spared("best.pth.tar", command, "fix", "cases.py", "best.pth.tar", "--examples=0")


def test_fix_spares_the_reference_file(exported, command):
    """`fix net.onnx net.onnx --onnx other.onnx`."""
    other = onnx.load(exported)
    other.doc_string = "made elsewhere"
    onnx.save(other, "other.onnx")
    words = "fix", exported, exported, "--onnx=other.onnx", "--examples=0"
    assert_spared(exported, command, *words)


def test_json_spares_the_file_that_fix_has_just_written(cases, command):
    """`fix cases.py new.onnx --json new.onnx`."""
    if command("fix", "cases.py", "new.onnx", "--json=new.onnx", "--examples=0") == 0:
        onnx.checker.check_model("new.onnx")


def test_json_spares_the_weights_of_the_file_under_test(exported, command):
    """`verify --onnx net.onnx --json net.onnx_data`."""
    data = "net.onnx_data"
    onnx.save(
        onnx.load(exported), exported, save_as_external_data=True, location=data, size_threshold=0
    )
    words = "verify", "cases.py", "--onnx", exported, "--json", data, "--examples=0"
    assert_spared(data, command, *words)


def test_export_spares_the_data_of_a_renamed_model(run_file):
    """Export a.onnx, rename it, export another a.onnx."""
    first, x = linear(0), torch.randn(2, 16)
    export(first, "a.onnx", external_data=True)
    Path("a.onnx").rename("kept.onnx")
    with suppress(UsageError):
        export(linear(1), "a.onnx", external_data=True)
    torch.testing.assert_close(run_file("kept.onnx", x), first.model(x).detach())


def test_a_symlink_stays_a_symlink():
    """Export to latest.onnx, a link to v1.onnx."""
    export(linear(0), "v1.onnx")
    (link := Path("latest.onnx")).symlink_to("v1.onnx")
    with suppress(UsageError):
        export(linear(1), link)
    assert link.is_symlink()


def test_a_fifo_stays_a_fifo(cases, command):
    """`verify --json` into a named pipe."""
    os.mkfifo("report")
    reader = os.open("report", os.O_RDWR | os.O_NONBLOCK)  # so that a writer need not wait
    try:
        command("verify", "cases.py", "--json=report", "--examples=0")
    finally:
        os.close(reader)
    assert Path("report").is_fifo()


def test_a_private_file_stays_private():
    """Export over a file of mode 600."""
    path, umask = Path("model.onnx"), os.umask(0o022)
    try:
        export(linear(0), path)
        path.chmod(0o600)
        export(linear(1), path)
    finally:
        os.umask(umask)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
