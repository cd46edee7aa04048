"""The step of action.yml: runs the command, and puts what it says in the job's summary."""

import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

_HEADINGS = {0: "passed", 1: "not passed"}
_MOST_LINES = 300


def main() -> int:
    name, target, onnx, flags = (
        os.environ.get(f"PARITY_{key}", "").strip()
        for key in ("COMMAND", "TARGET", "ONNX", "FLAGS")
    )
    command = [sys.executable, "-m", "harness.cli", name or "verify", *shlex.split(flags)]
    command += ["--json=parity-out/report.json", "--html=parity-out/report.html"]
    command += [f"--onnx={onnx}"] * bool(onnx) + [target] * bool(target)
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    said = done.stdout if done.returncode in _HEADINGS and done.stdout else done.stderr
    # A model's names and errors must not be read as commands of the runner, or as Markdown.
    token = os.urandom(16).hex()
    print(f"::stop-commands::{token}", done.stderr, done.stdout, f"::{token}::", sep="\n")
    shown = textwrap.indent("\n".join(said.splitlines()[:_MOST_LINES]), " " * 4)
    with Path(os.environ["GITHUB_STEP_SUMMARY"]).open("a", encoding="utf-8") as summary:
        summary.write(
            f"## onnx-parity: {_HEADINGS.get(done.returncode, 'did not run')}\n\n{shown}\n"
        )
    return done.returncode


if __name__ == "__main__":
    sys.exit(main())
