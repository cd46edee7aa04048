"""Verify models with `onnx-parity verify` and its defaults, and print the table of docs/results.md.

usage: python benchmarks/hub_models.py [NAME ...] [--reports DIR] [--jobs N] [FLAG OF verify ...]

It downloads about 6 GB. A report that is already in DIR is used again. A NAME is an id on the Hub,
or an architecture that tests/ builds from its library's classes with a small configuration.
"""

import argparse
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from harness import Report, export, hf_case, verify
from tests import small_detectors, small_models

PRETRAINED = {
    "sentence-transformers/all-MiniLM-L6-v2": ("sentence-transformers", "BERT"),
    "sentence-transformers/all-mpnet-base-v2": ("sentence-transformers", "MPNet"),
    "intfloat/e5-small-v2": ("sentence-transformers", "BERT"),
    "cross-encoder/ms-marco-MiniLM-L6-v2": ("transformers", "BERT"),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": ("transformers", "DistilBERT"),
    "distilbert/distilbert-base-cased-distilled-squad": ("transformers", "DistilBERT"),
    "distilbert/distilgpt2": ("transformers", "GPT-2"),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("transformers", "Llama"),
    "google-t5/t5-small": ("transformers", "T5"),
    "google/vit-base-patch16-224": ("transformers", "ViT"),
    "facebook/dinov2-small": ("transformers", "DINOv2"),
    "microsoft/resnet-50": ("transformers", "ResNet"),
    "facebook/detr-resnet-50": ("transformers", "DETR"),
    "openai/whisper-tiny": ("transformers", "Whisper"),
    "facebook/wav2vec2-base-960h": ("transformers", "Wav2Vec2"),
    "timm/resnet18.a1_in1k": ("timm", "ResNet"),
}
SMALL = {name: (made[0].replace("_", "-"), name) for name, made in small_models.MODELS.items()}
DETECTORS = {name: ("torchvision", name) for name in ("FasterRCNN", "RetinaNet", "FCOS")}
MODELS = PRETRAINED | SMALL | DETECTORS
# Dynamo refuses these, as a plain torch.onnx.export shows.
EXPORTERS = dict.fromkeys(["VITS", *DETECTORS], "torchscript")


def cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def target_of(name: str, folder: Path) -> str:
    if name in DETECTORS:
        return f"tests.small_detectors:{name}"
    return f"hf:{small_models.build(name, folder / 'model') if name in SMALL else name}"


def catches_a_planted_fault(name: str, target: str, folder: Path) -> bool:
    found = getattr(small_detectors, name) if name in DETECTORS else hf_case(target[len("hf:") :])
    case = [*found.values()][-1] if isinstance(found, dict) else found
    file = export(case, folder / "planted.onnx", EXPORTERS.get(name, "dynamo")).path
    small_models.scale_a_weight(file)
    report = verify(case, onnx=file, checks=["outputs", "names"], providers=["cpu"], diagnose=False)
    return any(f.code in ("value", "shape") and f.severity == "error" for f in report.findings)


def measure(name: str, file: Path, flags: list[str]) -> dict | None:
    with tempfile.TemporaryDirectory() as folder:
        target = target_of(name, Path(folder))
        command = [sys.executable, "-m", "harness.cli", "verify", target, "--json", file]
        command += ["--exporter", EXPORTERS[name]] if name in EXPORTERS else []
        before = cpu_seconds()
        if subprocess.run([*command, *flags], stdout=sys.stderr, check=False).returncode > 1:
            return None
        seconds = cpu_seconds() - before
        return {"seconds": seconds, "caught": catches_a_planted_fault(name, target, Path(folder))}


def row(name: str, folder: Path, flags: list[str]) -> str:
    file = folder / f"{name.replace('/', '--')}.json"
    library, architecture = MODELS.get(name, ("", ""))
    start = f"| {f'`{name}`' if '/' in name else 'Small, untrained'} | {library} | {architecture}"
    if not (kept := file.with_suffix(".measured")).exists():
        try:
            measured = measure(name, file, flags)
        except Exception as error:
            print(f"{name}: {error!r}", file=sys.stderr)
            measured = None
        if measured is None:
            return f"{start} | did not run | | | | |"
        kept.write_text(json.dumps(measured))
    report, measured = Report.load(file), json.loads(kept.read_text())
    errors = dict.fromkeys(f.code for f in report.findings if f.severity == "error")
    cells = (
        "passes" if report.ok else f"fails: {', '.join(errors)}",
        "caught" if measured["caught"] else "missed",
        sum(result.examples or 0 for result in report.results),
        f"{max(result.margin or 0 for result in report.results):.2f}",
        f"{measured['seconds']:.0f}",
    )
    return f"{start} | {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--reports", type=Path, default=Path("parity-out/pretrained"))
    parser.add_argument("--jobs", type=int, default=1)
    arguments, flags = parser.parse_known_args()
    columns = "Library | Architecture | Verdict | Planted fault | Generated inputs | Margin"
    print(f"| Model | {columns} | CPU seconds |")
    print("|---|---|---|---|---|--:|--:|--:|")
    os.environ["OMP_NUM_THREADS"] = "1"  # threads that wait for a core count as CPU seconds
    measure_one = partial(row, folder=arguments.reports, flags=flags)
    with multiprocessing.get_context("spawn").Pool(arguments.jobs, maxtasksperchild=1) as pool:
        for line in pool.imap(measure_one, arguments.models):
            print(line, flush=True)


if __name__ == "__main__":
    main()
