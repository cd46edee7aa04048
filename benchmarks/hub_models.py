"""Verify pretrained models with `onnx-parity verify hf:ID`, and print the table of docs/results.md.

usage: python benchmarks/hub_models.py [ID ...] [--reports DIR] [FLAG OF verify ...]

It downloads about 3 GB. A report that is already in DIR is used again.
"""

import argparse
import json
import resource
import subprocess
import sys
from pathlib import Path

from harness import Report

MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": "BERT",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "BERT",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "DistilBERT",
    "distilbert/distilbert-base-cased-distilled-squad": "DistilBERT",
    "intfloat/e5-small-v2": "BERT",
    "distilbert/distilgpt2": "GPT-2",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "Llama",
    "google-t5/t5-small": "T5",
    "google/vit-base-patch16-224": "ViT",
    "microsoft/resnet-50": "ResNet",
    "openai/whisper-tiny": "Whisper",
    "facebook/wav2vec2-base-960h": "Wav2Vec2",
}


def cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def row(model: str, folder: Path, flags: list[str]) -> str:
    file = folder / f"{model.replace('/', '--')}.json"
    timing = file.with_suffix(".seconds")
    if not timing.exists():
        command = [sys.executable, "-m", "harness.cli", "verify", f"hf:{model}", "--json", file]
        before = cpu_seconds()
        if subprocess.run([*command, *flags], stdout=sys.stderr, check=False).returncode > 1:
            return f"| `{model}` | {MODELS.get(model, '')} | did not run | | | | |"
        timing.write_text(json.dumps(cpu_seconds() - before))
    report = Report.load(file)
    errors = dict.fromkeys(f.code for f in report.findings if f.severity == "error")
    decodes = any(r.check == "state" and r.status != "skipped" for r in report.results)
    cells = (
        f"`{model}`",
        MODELS.get(model, ""),
        "passes" if report.ok else f"fails: {', '.join(errors)}",
        "yes" if decodes else "",
        sum(result.examples or 0 for result in report.results),
        f"{max(result.margin or 0 for result in report.results):.2f}",
        f"{json.loads(timing.read_text()):.0f}",
    )
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--reports", type=Path, default=Path("parity-out/pretrained"))
    arguments, flags = parser.parse_known_args()
    print("| Model | Architecture | Verdict | KV cache | Generated inputs | Margin | CPU seconds |")
    print("|---|---|---|---|--:|--:|--:|")
    for model in arguments.models:
        print(row(model, arguments.reports, flags), flush=True)


if __name__ == "__main__":
    main()
