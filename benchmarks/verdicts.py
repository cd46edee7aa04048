"""The verdict on every case of the zoo, every planted and hidden fault, and every right twin.

usage: python benchmarks/verdicts.py [--write | --every N] [--jobs N] [PREFIX ...]

It compares with verdicts.tsv, and exits 1 if any differs. With --write it replaces that file.
"""

import argparse
import contextlib
import difflib
import logging
import multiprocessing
import os
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import onnx
import onnxruntime
import torch
from hidden import planting, small
from planted_faults import OPTIONS, correct_exports, runnable_mutants

import models_zoo
from harness import Case, ExportError, export, verify
from harness.report.results import installed_version
from models_zoo import faults

RECORD = Path(__file__).with_name("verdicts.tsv")
PACKAGES = "torch", "onnx", "onnxscript", "onnxruntime"
PLANTED_PER_KIND = 6
ZOO = {case.name: case for case in (*models_zoo.CASES, *faults.CASES)}
LOWERED = "float32_mlp", "bert_encoder", "gpt_decoder", "llama_decoder", "resnet", "vit", "unet"


def verdict(case, **options):
    """Whether it passes, then each check's status, then each finding."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = folder  # so that no run helps another
        report = verify(case, **{"providers": ["cpu"], "diagnose": False} | options)
    statuses = " ".join(f"{r.check}:{r.status}" for r in report.results if r.status != "passed")
    findings = {
        f"{f.severity} {f.code}/{f.cause or '-'} {f.subject if f.code != 'name' else '*'}"
        for f in report.findings
        if f.cause != "saturated-sums"  # which tells of this CPU, and not of the file
    }
    return "\t".join(["ok" if report.ok else "FAILS", statuses, ", ".join(sorted(findings))])


def zoo(name, folder):
    yield "dynamo", verdict(ZOO[name], modes=("real", "fake"))
    yield "torchscript", verdict(ZOO[name], exporter="torchscript")
    yield "lifted", verdict(ZOO[name], exporter="torchscript", lift="state", examples=8)


def real(name, folder):
    yield "", verdict(ZOO[name], **faults.OPTIONS[name])


@cache
def hidden_files():
    return {file.name: file for file in small.files()}


def hidden(name, folder):
    file = hidden_files()[name]
    torch.manual_seed(0)
    onnx.save(file.build(), folder / "model.onnx")
    yield "wrong" if file.kind else "right", verdict(file.case(), onnx=folder / "model.onnx")


def lowered(name, folder):
    """Right files in half and in int8, against the model and against their float32 file."""
    with contextlib.suppress(ExportError):
        path = export(ZOO[name], folder / "model.onnx").path
        for convert in (planting.half, planting.per_channel):
            onnx.save(convert(onnx.load(path), ZOO[name].args), lower := folder / "lower.onnx")
            yield convert.__name__, verdict(ZOO[name], onnx=lower)
            by_file = Case(path, ZOO[name].args)
            yield f"{convert.__name__}, by file", verdict(by_file, onnx=lower, examples=16)


def planted(name, folder):
    for case, graph, inputs, _, _ in correct_exports([ZOO[name]], folder):
        counts = {}
        for number, mutant, changed, actual in runnable_mutants(
            case, graph, inputs, lambda kind, counts=counts: counts.get(kind) == PLANTED_PER_KIND
        ):
            if actual is not None:
                counts[mutant.kind] = counts.get(mutant.kind, 0) + 1
                onnx.save(changed, path := folder / "mutant.onnx")
                yield f"{number} {mutant.kind}", verdict(case, onnx=path, **OPTIONS)


def rows_of(task):
    group, name = task
    onnxruntime.set_default_logger_severity(4)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        found = group(name, Path(folder))
        return {f"{group.__name__}/{name} {label}".strip(): row.rstrip() for label, row in found}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--write", action="store_true")
    how.add_argument("--every", type=int, default=1, help="take only one case in N")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("prefixes", nargs="*", metavar="PREFIX", help="such as hidden/ or zoo/vit")
    options = parser.parse_args()
    ordinary, prefixes = [case.name for case in models_zoo.CASES], tuple(options.prefixes) or ""
    names = {zoo: ordinary, real: faults.OPTIONS, hidden: hidden_files(), lowered: LOWERED}
    tasks = [
        (group, name)
        for group, some in (names | {planted: ordinary}).items()
        for name in some
        if f"{group.__name__}/{name}".startswith(prefixes)
    ][:: options.every]
    if not tasks:
        parser.error(f"no case starts with {' or '.join(prefixes)}")
    os.environ |= {"OMP_NUM_THREADS": "1", "PYTEST_XDIST_WORKER_COUNT": str(os.cpu_count())}
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        found = {name: row for rows in pool.map(rows_of, tasks) for name, row in rows.items()}
    versions = (f"{name}=={installed_version(name).partition('+')[0]}" for name in PACKAGES)
    found = {"versions": " ".join(versions)} | found

    recorded = dict(line.split("\t", 1) for line in RECORD.read_text().splitlines())
    is_whole = options.every == 1 and not options.prefixes
    # Or a case that ran, and gave no verdict, would keep its recorded ones.
    ran = {f"{group.__name__}/{name}" for group, name in tasks}
    kept = {n: row for n, row in recorded.items() if n in found or n.partition(" ")[0] not in ran}
    before, after = (
        [f"{name}\t{row}\n" for name, row in rows.items()]
        for rows in (recorded, found if is_whole else kept | found)
    )
    sys.stdout.writelines(difflib.unified_diff(before, after, RECORD.name, "now", n=0))
    print(f"{len(found) - 1} verdicts, {'the same as' if before == after else 'unlike'} the record")
    if options.write:
        RECORD.write_text("".join(after))
    return int(before != after and not options.write)


if __name__ == "__main__":
    sys.exit(main())
