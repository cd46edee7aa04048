"""The figures of docs/results.md. Needs the `hub` extra, 12 GB of memory and 8 GB of disk.

    python benchmarks/weights.py [ties] [names] [checkpoints] [llama] [large]

Each step runs in a process of its own, so that its peak memory is its own. Exits 1 on a miss.
"""

import logging
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import harness

DISTILGPT2, T5 = "distilbert/distilgpt2", "google-t5/t5-small"
MINILM, SMOLLM2 = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_7B = {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32}
LARGE = {
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 10,
    "tie_word_embeddings": True,
}
GIVEN_INPUTS = {"examples": 0, "providers": ["cpu"]}


def text_case(build, inputs=("input_ids", "attention_mask")):
    import torch

    ids = torch.randint(5, 20000, (2, 9), generator=torch.Generator().manual_seed(0))
    kwargs = {name: torch.ones_like(ids) if "mask" in name else ids.clone() for name in inputs}
    axes = {name: {0: "batch", 1: "target" if "decoder" in name else "length"} for name in inputs}
    return harness.Case(build, kwargs=kwargs, dynamic_shapes=axes, name="model")


def hub_case(name, pretrained=True):
    import torch
    import transformers

    kind, settings = transformers.AutoModelForCausalLM, {"use_cache": False}
    inputs = ("input_ids", "attention_mask")
    if name == MINILM:
        kind = transformers.AutoModel
    if name == T5:
        kind, inputs = transformers.AutoModelForSeq2SeqLM, (*inputs, "decoder_input_ids")
        settings["attn_implementation"] = "eager"

    def build():
        if pretrained:
            return kind.from_pretrained(name, dtype=torch.float32, **settings).eval()
        config = transformers.AutoConfig.from_pretrained(name, **settings)
        return kind.from_config(config, dtype=torch.float32).eval()

    return text_case(build, inputs)


def llama_case(shape):
    from transformers import LlamaConfig, LlamaForCausalLM

    return text_case(lambda: LlamaForCausalLM(LlamaConfig(**shape, use_cache=False)).eval())


def megabytes(path):
    return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*")) / 1e6


def peak_mib():
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def fates(report):
    return [weight for result in report.results for weight in result.weights]


def retie(name, most, folder):
    from onnxruntime.quantization import quantize_dynamic

    case = hub_case(name)
    files = [harness.export(case, folder / "stock.onnx", "torchscript").path]
    files += [folder / "repaired.onnx", folder / "ties-only.onnx"]
    reports = [
        harness.repair(case, files[0], file, names=file is files[1], **GIVEN_INPUTS)
        for file in files[1:]
    ]
    sizes, quantized = [megabytes(file) for file in files], []
    for file in files:
        quantize_dynamic(file, folder / "quantized.onnx")
        quantized.append(megabytes(folder / "quantized.onnx"))
    rows = zip(files, sizes, quantized, strict=True)
    text = "; ".join(f"{file.stem} {size:.1f} MB, quantized {q:.1f} MB" for file, size, q in rows)
    is_smaller = quantized[1 if name == DISTILGPT2 else 2] < quantized[0]
    return all(reports) and sizes[1] <= most and is_smaller, f"{name}: {text}; {reports[0]}"


def restore_names(exporter, folder):
    case = hub_case(MINILM)
    stock = harness.export(case, folder / "stock.onnx", exporter)
    before = fates(harness.verify(case, onnx=stock, checks=["ties"]))
    report = harness.repair(case, stock, folder / "repaired.onnx", **GIVEN_INPUTS)
    parameters = {name for name, _ in case.model().named_parameters()}
    old, new = (
        sum(weight.fate == "kept" and weight.name in parameters for weight in weights)
        for weights in (before, fates(report))
    )
    text = f"MiniLM, {exporter}: {old} of {len(parameters)} names before, {new} after; {report}"
    return report.ok and new == len(parameters), text


def from_the_hubs_file(name, folder):
    from huggingface_hub import hf_hub_download

    bare = harness.export(hub_case(name, pretrained=False), folder / "bare.onnx", mode="fake")
    file = hf_hub_download(name, "model.safetensors")
    whole = harness.attach_weights(bare, file, folder / "whole.onnx")
    report = harness.verify(hub_case(name), onnx=whole, **GIVEN_INPUTS)
    return report.ok, "\n      ".join([f"{name}: {report}", *whole.notes])


def export_fake(shape, folder):
    case, start = llama_case(shape), time.perf_counter()
    bare = harness.export(case, folder / "bare.onnx", mode="fake")
    seconds, peak = time.perf_counter() - start, peak_mib()
    report = harness.verify(case, onnx=bare, weights=False)
    size = sum(weight.bytes for weight in fates(report)) / 1e9
    text = f"fake export of {size:.1f} GB: {seconds:.0f} s, peak {peak:.0f} MiB; checked: {report}"
    return report.ok and peak < 1024, text


def save_large(folder):
    import torch
    from safetensors.torch import save_model

    torch.manual_seed(0)  # as for a factory
    model = llama_case(LARGE).model()
    save_model(model, folder / "large.safetensors")
    torch.save(model.state_dict(), folder / "large.pt")
    return True, f"checkpoints of {megabytes(folder / 'large.pt'):.0f} MB"


def attach_large(checkpoint, folder, zero_copy=False):
    attach, imports, start = harness.attach_weights, peak_mib(), time.perf_counter()
    output = folder / ("borrowing.onnx" if zero_copy else "whole.onnx")
    attach(folder / "bare.onnx", folder / checkpoint, output, zero_copy=zero_copy)
    seconds, extra = time.perf_counter() - start, peak_mib() - imports
    how = " with zero_copy" * zero_copy
    return extra < 256, f"attach {checkpoint}{how}: {seconds:.1f} s, {extra:.0f} MiB above imports"


def verify_large(name, folder):
    report = harness.verify(llama_case(LARGE), onnx=folder / name, **GIVEN_INPUTS)
    return report.ok, f"verify {name}: {report}; peak {peak_mib():.0f} MiB"


def repair_large(folder):
    for file in [*folder.glob("large.*"), *folder.glob("whole.*")]:
        file.unlink()
    case = llama_case(LARGE)
    stock = harness.export(case, folder / "stock.onnx", "torchscript").path
    before = megabytes(stock)
    report = harness.repair(case, stock, stock, **GIVEN_INPUTS)
    after = megabytes(stock)
    return report.ok and after < before, f"repair: {before:.0f} MB to {after:.0f} MB; {report}"


# The steps of a group share a folder.
FIGURES = {
    "ties": [partial(retie, DISTILGPT2, 330), partial(retie, T5, 245)],
    "names": [partial(restore_names, exporter) for exporter in ("dynamo", "torchscript")],
    "checkpoints": [partial(from_the_hubs_file, name) for name in (DISTILGPT2, SMOLLM2)],
    "llama": [partial(export_fake, LLAMA_7B)],
    "large": [
        partial(export_fake, LARGE),
        save_large,
        partial(attach_large, "large.pt"),
        partial(attach_large, "large.safetensors"),
        partial(attach_large, "large.safetensors", zero_copy=True),
        partial(verify_large, "whole.onnx"),
        partial(verify_large, "borrowing.onnx"),
        repair_large,
    ],
}


def main(names):
    if not set(names) <= set(FIGURES):
        sys.exit(f"Choose from: {', '.join(FIGURES)}")
    spawn, missed = multiprocessing.get_context("spawn"), False
    for name in names or FIGURES:
        with tempfile.TemporaryDirectory() as folder:
            for step in FIGURES[name]:
                with ProcessPoolExecutor(1, spawn, logging.disable, (logging.WARNING,)) as process:
                    is_met, text = process.submit(step, Path(folder)).result()
                print("ok  " if is_met else "MISS", text, flush=True)
                missed |= not is_met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
