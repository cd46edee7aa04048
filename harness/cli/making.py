"""`onnx-parity export`, `attach` and `repair`: the commands that write an ONNX file."""

import argparse
from pathlib import Path
from typing import Any

import harness
from harness.cli import common
from harness.cli.codes import PASSED
from harness.cli.flags import add_options, options_in, without_none
from harness.cli.settings import project_for
from harness.cli.terminal import say, working_on
from harness.core.errors import UsageError
from harness.core.job import OPTIONS
from harness.core.outputs import ONNX
from harness.core.progress import step
from harness.core.project import as_word, find_project

_CHECKPOINT = "a safetensors, .pt or .bin file, a sharded index, or a folder; later ones win"


_FOR_EXPORT = (
    "exporter",
    "opset",
    "lift",
    "export_options",
    "recipe",
    "graph_pass",
    "isolate",
    "memory",
)
_NOT_FOR_REPAIR = {name for name, o in OPTIONS.items() if o.group in ("export", "diagnosis")} | {
    "onnx",
    "bind",
    "checks",
    "budget",
}


def add_commands(commands: Any) -> None:
    export = _add(
        commands,
        "export",
        "write a model's ONNX file, without checking it",
        _export,
        "cases.py:net net.onnx",
        "hf:google-t5/t5-small t5/",
        "cases.py:net net.onnx --mode fake --checkpoint model.safetensors",
    )
    common.add_target(export)
    _add_output(export, "the file, or the folder for a model in parts")
    add_options(export, "exporter", "opset", "lift", "recipe", "graph_pass", "isolation")
    export.add_argument("--mode", type=as_word, help="real (default), or fake: no weight is built")
    export.add_argument(
        "--checkpoint", action="append", metavar="PATH", help=f"for fake mode: {_CHECKPOINT}"
    )
    export.add_argument("--prefix", help="read the checkpoint's keys under this prefix")

    attach = _add(
        commands,
        "attach",
        "give a fake export its weights",
        _attach,
        "bare.onnx model.safetensors net.onnx",
    )
    attach.add_argument("onnx", metavar="ONNX", type=Path, help="from export --mode fake")
    attach.add_argument("checkpoint", metavar="CHECKPOINT", nargs="+", help=_CHECKPOINT)
    _add_output(attach, "the file to write")
    attach.add_argument("--prefix", help="read the keys under this prefix, where several fit")
    attach.add_argument(
        "--zero-copy", action="store_true", help="point at a safetensors file beside OUTPUT"
    )

    repair = _add(
        commands,
        "repair",
        "re-tie a file's weights and restore their names",
        _repair,
        "cases.py:net net.onnx repaired.onnx",
    )
    common.add_target(repair)
    repair.add_argument("onnx", metavar="ONNX", type=Path, help="the file to repair")
    _add_output(repair, "written only if it verifies; may be ONNX itself")
    repair.add_argument("--ties-only", action="store_true", help="leave the other weights alone")
    groups = "generated inputs", "verdict", "running", "isolation"
    add_options(repair, *(n for n, o in OPTIONS.items() if o.group in groups and n != "budget"))
    common.add_report_flags(repair)


def _add(commands: Any, name: str, job: str, run: Any, *examples: str) -> argparse.ArgumentParser:
    lines = ["examples:", *(f"  onnx-parity {name} {example}" for example in examples)]
    return common.add_command(commands, name, job, run, "\n".join(lines))


def _add_output(parser: argparse.ArgumentParser, what: str) -> None:
    add = parser.add_argument
    add("output", metavar="OUTPUT", type=Path, help=what)
    add(
        "--external-data",
        choices=("one-file", "per-tensor"),
        help="keep the weights beside the file (default: one-file above 1.5 GiB)",
    )
    add("--size-threshold", type=int, metavar="BYTES", help="smaller tensors stay in the file")


def _given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    names = *names, "external_data", "size_threshold"
    return without_none({name: getattr(arguments, name) for name in names})


def _export(arguments: argparse.Namespace) -> int:
    from harness.cli.lookup import Lookup

    given = options_in(arguments) | _given(arguments, "mode", "checkpoint", "prefix")
    project = project_for(arguments, _FOR_EXPORT)
    step("starting")
    lookup = Lookup(arguments.target, project, given, common.hub_options(arguments), "export")
    (name,) = lookup.names()
    modes = find_project(Path.cwd()).options_for(name, {}).get("modes", ["real"])
    if "real" not in modes and not arguments.mode:
        raise UsageError("The settings have verify check only a fake export. Choose with --mode.")
    working_on(name)
    made = lookup.run(0, name, "export", arguments.output)
    for artifact in made.values() if isinstance(made, dict) else [made]:
        _print_artifact(artifact)
    return PASSED


def _attach(arguments: argparse.Namespace) -> int:
    from harness.cli.lookup import call_in_the_child

    if arguments.output.suffix.lower() in (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".json"):
        raise UsageError(f"{arguments.output} looks like a checkpoint. Name the output last.")
    files = arguments.onnx, arguments.checkpoint, arguments.output
    options = _given(arguments, "prefix", "zero_copy")
    _print_artifact(call_in_the_child("attach_weights", *files, **options))
    return PASSED


def _repair(arguments: argparse.Namespace) -> int:
    from harness.cli.lookup import Lookup

    given = common.checking_options(arguments, (arguments.output, ONNX)) | _given(arguments)
    project = project_for(arguments, OPTIONS.keys() - _NOT_FOR_REPAIR)
    given = {"known_faults": project.known_faults, "names": not arguments.ties_only} | given
    step("starting")
    lookup = Lookup(arguments.target, project, given, common.hub_options(arguments), "repair")
    (name,) = lookup.names()
    working_on(name)
    report = lookup.run(0, name, "repair", arguments.onnx, arguments.output)
    common.print_verdict(name, report)
    for finding in report.findings:
        if (finding.code, finding.severity) == ("tie", "warning") and not arguments.warnings:
            say(f"warning: {finding.message}")
    if not any(finding.subject == "repair" for finding in report.findings):
        say(f"wrote {arguments.output}")
    return common.conclude(report, arguments)


def _print_artifact(artifact: "harness.Artifact") -> None:
    say(f"wrote {artifact.path}")
    for note in artifact.notes:
        say(f"  note    {note}")
    if count := sum(port.role == "weight" for port in artifact.schema.inputs):
        say(f"  inputs  weights that the file takes as inputs, and does not hold: {count}")
