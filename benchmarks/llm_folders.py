"""A language model from onnxruntime-genai's builder: right, and with one layer spoiled.

usage: python benchmarks/llm_folders.py DIR [--model ID] [--precision fp32|int4] [FAULT ...]

It needs onnxruntime-genai. The builds stay in DIR.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from harness import hf_case, verify
from tests.sources.llm_folders import FAULTS, plain_figures, spoiled


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("faults", nargs="*", default=["none", *FAULTS])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--precision", action="append")
    parser.add_argument("--layer", type=int, default=17)
    options = parser.parse_intermixed_args()
    logging.disable(logging.WARNING)
    for precision in options.precision or ["fp32", "int4"]:
        if not (built := options.folder / precision).exists():
            flags = ["-m", options.model, "-o", built, "-p", precision, "-e", "cpu"]
            flags += ["-c", options.folder / "cache", "--extra_options", "hf_token=false"]
            builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
            subprocess.run([*builder, *flags], check=True, capture_output=True)
        for fault in options.faults:
            with tempfile.TemporaryDirectory() as scratch:
                is_right, start = fault == "none", time.monotonic()
                folder = built if is_right else spoiled(built, Path(scratch), fault, options.layer)
                case = hf_case(options.model, onnx=folder)["model"]
                report = verify(case, providers=["cpu"])
            errors = [finding for finding in report.findings if finding.severity == "error"]
            named = errors and dict(errors[0].rows).get("node")
            verdict = "passes" if report.ok else f"fails at {named}: {errors[0].headline}"
            print(f"{precision}, {fault}: {verdict} ({time.monotonic() - start:.0f} s)", flush=True)
            for result in (r for r in report.results if r.text_scores and is_right):
                plain = plain_figures(options.model, built, case.samples[-1]["input_ids"])
                print(f"  {result.text_scores}\n  plainly, KL, top-1 and perplexity: {plain}")


if __name__ == "__main__":
    main()
