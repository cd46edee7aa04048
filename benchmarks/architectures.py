"""What `fix` makes of a tiny model of each transformers type, and whether a fault is then caught.

usage: python benchmarks/architectures.py DIR [TYPE ...] [--jobs N] [--search N] [--page FILE]

Each result is a file in DIR, so a run goes on where it stopped. The types come in a seeded order.
"""

import argparse
import faulthandler
import json
import logging
import os
import random
import re
import subprocess
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import pytest

sys.path[:0] = map(str, Path(__file__).parents[:2])

OPTIONS = {"providers": ["cpu"], "examples": 24}
MOST_TRIES = 40
OVERTIME = 180  # seconds for the search's last try, and again for what follows the search
SETTINGS = "PARITY_ARCHITECTURES"  # how the options reach xdist's workers
RIGHT, FIXED, WRONG, UNEXPORTABLE, CUT_SHORT, UNFINISHED, UNBUILT = OUTCOMES = (
    "right as exported",
    "right after `fix`",
    "wrong",
    "unexportable",
    "fails, and `fix` ran out of time",
    "no verdict",
    "no tiny model",
)


def outputs_of(model, feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return session.run(None, {port.name: feeds[port.name].numpy() for port in session.get_inputs()})


def differ(ours, theirs):
    import numpy as np

    def is_close(a, b):
        scale = np.abs(np.nan_to_num(a.astype(float), posinf=0, neginf=0)).max(initial=0)
        return a.shape == b.shape and np.allclose(a, b, 0, 1e-3 * scale, equal_nan=True)

    return len(ours) != len(theirs) or not all(map(is_close, ours, theirs))


def unpadded(inputs):
    return {
        name: tensor.clamp(min=1) if "mask" in name else tensor for name, tensor in inputs.items()
    }


def planted(case, path):
    """Whether a change to one node is caught, which shows on an input that `verify` lacks."""
    import onnx
    from mutants import mutants_of

    from harness import verify

    model, feeds = onnx.load(path), unpadded({n: t.flip(-1) for n, t in case.kwargs.items()})
    mutants = [one for one in mutants_of(model) if one.kind not in ("weight", "float16")]
    right = outputs_of(str(path), feeds)
    for mutant in random.Random(case.name).sample(mutants, min(len(mutants), MOST_TRIES)):
        wrong = mutant.applied_to(model)
        try:
            changed = outputs_of(wrong.SerializeToString(), feeds)
        except Exception:
            continue
        if [a.shape for a in changed] == [a.shape for a in right] and differ(right, changed):
            onnx.save(wrong, path)
            options = OPTIONS | {"onnx": path, "diagnose": False}
            quick = verify(case, **options | {"examples": 0, "checks": ["outputs"]})
            is_seen = any(finding.severity == "error" for finding in quick.findings)
            return is_seen or not verify(case, **options).ok
    return None


def without_the_harness(case, path):
    """What a plain export shows: an error, or other results on the example or on a longer one."""
    import torch
    from torch.utils._pytree import tree_leaves

    model, shapes = case.model(), dict(case.dynamic_axes)
    try:
        torch.onnx.export(
            model,
            (),
            path,
            kwargs=case.kwargs,
            dynamic_shapes=shapes,
            input_names=[*shapes],
            verbose=False,
        )
    except Exception as error:
        return f"the export raises {type(error).__name__}"
    for batch, length in ((1, 1), (2, 1), (1, 7), (1, 40), (1, 100)):
        inputs = {
            name: tensor.repeat(
                [(batch, length)[n] if n in shapes[name] else 1 for n in range(tensor.dim())]
            )
            for name, tensor in unpadded(case.kwargs).items()
        }
        try:
            with torch.no_grad():
                ours = [t.numpy() for t in tree_leaves(model(**inputs)) if torch.is_tensor(t)]
        except Exception:
            continue
        try:
            if differ(ours, outputs_of(str(path), inputs)):
                return "the results differ"
        except Exception:
            return "onnxruntime refuses it"
    return None


def judged(kind, folder, seconds, keep):
    from harness import UsageError, fix
    from models_zoo.architectures import case_of

    try:
        case = case_of(kind)
    except Exception as error:
        return {"outcome": UNBUILT, "why": f"{type(error).__name__}: {error}"}
    row, path = {"model": case.model.__doc__}, folder / "model.onnx"
    try:
        result = fix(case, path, search_seconds=seconds, **OPTIONS)
    except UsageError as error:
        return row | {"outcome": UNFINISHED, "why": str(error)}
    row["text"] = str(result)
    if result.ok:
        remedies = "; ".join(step.remedy for step in result.steps)
        outcome = FIXED if remedies else RIGHT
        keep(row := row | {"outcome": outcome, "why": remedies})  # a planted fault may never end
        return row | {"caught": planted(case, path)}
    error = next((f for f in result.report.findings if f.severity == "error"), None)
    if error is None or error.cause == "harness-error":
        return row | {"outcome": UNFINISHED, "why": str(result.report)}
    outcome = UNEXPORTABLE if error.code == "export-error" else WRONG
    outcome = CUT_SHORT if "search_seconds were up" in row["text"] else outcome
    keep(row := row | {"outcome": outcome, "why": error.headline, "plain": None})
    return row | {"plain": without_the_harness(case, path)}


def pytest_generate_tests(metafunc):
    from models_zoo.architectures import TYPES

    metafunc.parametrize("kind", json.loads(os.environ[SETTINGS])["types"] or TYPES)


def test_a_type(kind, tmp_path, monkeypatch):
    """xdist spreads these, and replaces a worker that a model has killed."""
    options = json.loads(os.environ[SETTINGS])
    file, start = Path(options["folder"], f"{kind}.json"), time.monotonic()
    if file.exists() or time.time() > options["end"]:
        pytest.skip("it has a result, or the time is up")

    def keep(row, seconds=OVERTIME):
        """What stands if the next step, which gets these `seconds`, never ends."""
        times = {"seconds": round(time.monotonic() - start), "search": options["search"]}
        file.write_text(json.dumps(row | times))
        faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__)

    most = options["search"] + OVERTIME
    keep({"outcome": UNFINISHED, "why": f"it crashed, or took over {most:g} s"}, most)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    monkeypatch.setenv("ONNX_PARITY_HOME", str(tmp_path))
    keep(row := judged(kind, tmp_path, options["search"], keep))
    faulthandler.cancel_dump_traceback_later()
    assert row.get("caught") is not False, "a planted fault is missed"


def cell(text):
    text = re.sub(r"\S*/(\S+)", r"\1", " ".join(str(text).split())).removeprefix(
        "the export failed: "
    )
    return (text[:150] + "…" * (len(text) > 150)).replace("|", "\\|").replace("<", "&lt;")


def totals(rows):
    counts = Counter(row["outcome"] for row in rows.values())
    built = len(rows) - counts[UNBUILT]
    caught = [row["caught"] for row in rows.values() if row.get("caught") is not None]
    plain = [bool(row["plain"]) for row in rows.values() if "plain" in row]
    yield from ("| Outcome | Types | Share of those built |", "|---|--:|--:|")
    for outcome in OUTCOMES:
        share = f"{counts[outcome] / max(built, 1):.1%}" * (outcome != UNBUILT)
        yield f"| {outcome} | {counts[outcome]} | {share} |"
    yield f"\nA planted bug is caught in {sum(caught)} of {len(caught)} verified files."
    yield f"Of the {len(plain)} types that stay without a verified file and have a verdict,"
    yield f"a plain export without onnx-parity shows the trouble in {sum(plain)}."


def page(rows):
    from harness.report.results import environment, installed_version
    from models_zoo.architectures import TYPES

    versions = environment(0, {}) | {"transformers": installed_version("transformers")}
    shown = (f"{name} {versions[name]}" for name in ("transformers", "torch", "onnxruntime"))
    yield (
        "# Architectures\n\n`benchmarks/architectures.py` writes this page, here with "
        + ", ".join(shown)
        + "."
    )
    yield "[The guide](guides/hub.md#every-architecture) says how the models are made and checked."
    yield f"It has {len(rows)} of the {len(TYPES)} model types, taken in a fixed random order."
    least = min((r["search"] for r in rows.values() if r["outcome"] == CUT_SHORT), default=0)
    yield f"Where `fix` ran out of time, it had at least {least:g} seconds.\n" if least else ""
    yield from totals(rows)
    yield "\n| Type | Model | Outcome | Workaround or cause | Without onnx-parity |"
    yield "|---|---|---|---|---|"
    for kind, row in sorted(rows.items()):
        plain = (row["plain"] or "not shown") if "plain" in row else ""
        cells = kind, row.get("model", ""), row["outcome"], cell(row["why"]), plain
        yield f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("types", nargs="*")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=10**6, help="start no type after that")
    parser.add_argument("--search", type=float, default=300, help="seconds that `fix` gets")
    parser.add_argument("--page", type=Path)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    settings = json.dumps(vars(options) | {"end": time.time() + options.seconds}, default=str)
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", SETTINGS: settings}
    spread = f"-n{options.jobs}", "--max-worker-restart=9999", "--maxschedchunk=1"
    command = sys.executable, "-m", "pytest", __file__, "-q", "--tb=line", *spread
    subprocess.call(command, env=environment)
    rows = {file.stem: json.loads(file.read_text()) for file in options.folder.glob("*.json")}
    print("\n".join(totals(rows)))
    if options.page:
        options.page.write_text("\n".join(page(rows)) + "\n", "utf-8")


if __name__ == "__main__":
    main()
