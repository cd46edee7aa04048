"""Is the ONNX file right on this machine? It needs only numpy, onnx and a runtime.

  python check.py                          on onnxruntime's CPU provider
  python check.py --provider cuda          on another, with any options: tensorrt:device_id=1
  python check.py --runtime openvino       or opencv, web, web-webgpu
  python check.py --outputs DIR            what another program gave for each data set's inputs

DIR has a folder test_data_set_N for each data set. In it, output K is output_K or has its name in
the graph, and ends in .pb, .npy, or .bin or .raw for bare elements of the expected type.

Exits 0 if all is right, 1 if not, and 2 if it cannot tell.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import platform
import re
import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.numpy_helper import to_array

FORMAT, REPORT_FORMAT = 1, 2
LARGE_SLICE, SLICE_FACTOR = 8, 3  # elements; the worst of many slices is above the mean
HERE = Path(__file__).absolute().parent


def _is_float(array: Any) -> bool:
    return "float" in array.dtype.name


def fault_in(
    expected: Any, allowed: Any, actual: Any, rule: dict[str, Any]
) -> tuple[str, str, float]:
    """The kind of fault or "", its words, and the largest share of its tolerance that was used."""
    if actual.shape != expected.shape:
        shapes = f"has shape {list(actual.shape)}, and PyTorch gives {list(expected.shape)}"
        return "shape", shapes, 0
    if (axis := rule.get("rows")) is not None and expected.size:  # which come in any order
        expected, actual = np.sort(expected, axis), np.sort(actual, axis)
        allowed = np.broadcast_to(allowed.max(axis, keepdims=True), expected.shape)
    is_same = (actual == expected) | ((actual != actual) & (expected != expected))
    if rule.get("as_a_whole"):
        return _as_a_whole(expected, allowed, actual, is_same)
    right = is_same | np.isinf(allowed)
    with np.errstate(all="ignore"):
        shares = np.abs(actual.astype(float) - expected.astype(float)) / allowed
    shares = np.where(right, 0, np.where(_is_float(expected) & (shares == shares), shares, np.inf))
    if not (wrong := int((shares > 1).sum())):
        return "", "", float(shares.max(initial=0))
    at = np.unravel_index(shares.argmax(), shares.shape)
    worst = f"at {[*map(int, at)]} it is {actual[at]!s}, and PyTorch gives {expected[at]!s}"
    worst += f" (allowed {allowed[at]:.2g})"
    return "value", f"differs in {wrong} of {shares.size} elements; {worst}", float(shares.max())


def _as_a_whole(expected: Any, allowed: Any, actual: Any, is_same: Any) -> tuple[str, str, float]:
    """For a half or quantized file: by the root mean square of all, and of each large slice."""
    with np.errstate(all="ignore"):
        errors = actual.astype(float) - expected.astype(float) if _is_float(expected) else 1.0
        counts = np.isfinite(allowed)
        found, most = np.where(is_same | ~counts, 0, errors) ** 2, np.where(counts, allowed, 0) ** 2
        parts = [("", found.sum(keepdims=True), most.sum(keepdims=True))]
        for axis, length in enumerate(expected.shape):
            if length > 1 and expected.size >= LARGE_SLICE * length:
                others = tuple(other for other in range(expected.ndim) if other != axis)
                limit = most.sum(others) * SLICE_FACTOR**2
                parts.append((f" at index {{}} of axis {axis}", found.sum(others), limit))
        worst, where = 0.0, ""
        for place, squares, limit in parts:
            shares = np.nan_to_num(np.where(squares == 0, 0, np.sqrt(squares / limit)), nan=np.inf)
            if shares.max() > worst:
                worst, where = float(shares.max()), place.format(shares.argmax())
    text = f"is off{where} by {worst:.3g} times what its rounding allows"
    return "value" * (worst > 1), text, worst


def _split(typed: str) -> tuple[str, dict[str, str]]:
    name, _, options = typed.partition(":")
    pairs = (item.partition("=") for item in re.split(r",(?=[^,]*=)", options) if item.strip())
    return name.strip().lower(), {key.strip(): value.strip() for key, _, value in pairs}


def on_onnxruntime(path: Path, typed: str, versions: dict[str, str]) -> Any:
    import onnxruntime

    name, options = _split(typed)
    offered = {
        p.lower().removesuffix("executionprovider"): p
        for p in onnxruntime.get_available_providers()
    }
    if (provider := offered.get(name.removesuffix("executionprovider"))) is None:
        raise LookupError(f"this onnxruntime has no provider {name}, only {', '.join(offered)}")
    if name.startswith(("cuda", "tensorrt")) and hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()
    if name.startswith("cuda"):
        options.setdefault("use_tf32", "0")  # the tolerances are float32's
    versions["onnxruntime"] = onnxruntime.__version__
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = onnxruntime.InferenceSession(
        str(path), settings, [(provider, options)], enable_fallback=0
    )
    if provider not in session.get_providers():
        raise LookupError(f"{provider} does not start here")
    parts: list[Any] = getattr(session, "get_provider_graph_assignment_info", list)()
    if parts and all(part.ep_name != provider for part in parts):
        raise LookupError(f"no node runs on {provider}: onnxruntime gave them all to the CPU")
    return lambda feeds: session.run(None, feeds)


def on_another(path: Path, about: dict[str, Any], typed: str, versions: dict[str, str]) -> Any:
    name, options = _split(typed)
    if name not in about["runtimes"]:
        raise LookupError(f"there is no runtime {name}, only {', '.join(about['runtimes'])}")
    runtime, _, device = about["runtimes"][name].partition("-")
    adapter = runpy.run_path(str(HERE / f"on_{runtime}.py"))
    versions[about["packages"][runtime]] = adapter["version"]()
    outputs = [value.name for value in onnx.load(path, load_external_data=False).graph.output]
    session = adapter["load"](str(path), outputs, device, options, 0)
    if (chosen := getattr(session, "precision", "float32")) != "float32":
        print(f"It computes float32 in {chosen} here. To end that: --runtime {name}:precision=f32")
    return session.run


def saved(folder: Path, names: list[str], like: Any) -> Any:
    files = {file.name.lower(): file for file in folder.iterdir()} if folder.is_dir() else {}
    wanted = (f"{name}.{end}".lower() for name in names for end in ("pb", "npy", "bin", "raw"))
    if not (file := next((files[name] for name in wanted if name in files), None)):
        raise LookupError(f"{folder} has no {names[0]} as .pb, .npy, .bin or .raw")
    try:
        if file.suffix.lower() == ".pb":
            return to_array(onnx.load_tensor(file))
        if file.suffix.lower() == ".npy":
            return np.load(file, allow_pickle=False)
        return np.fromfile(file, like.dtype).reshape(like.shape)
    except Exception as error:
        raise LookupError(
            f"cannot read {file} as {like.dtype}{list(like.shape)}: {error}"
        ) from None


def _finding(code: str, subject: str, headline: str, data_set: str | None = None) -> dict[str, Any]:
    rows = [["input", data_set]] if data_set else []
    return {"code": code, "subject": subject, "headline": " ".join(headline.split()), "rows": rows}


def judge(
    about: dict[str, Any], load: Any, outputs: Path | None
) -> tuple[list[dict[str, Any]], float]:
    """The findings of all data sets, and the margin."""
    findings, margin, run = [], 0.0, None
    for number, data_set in enumerate(about["data_sets"]):
        home = HERE / f"test_data_set_{number}"
        label = f"{home.name} ({data_set['label']})"

        def stored(kind: str, count: int, home: Path = home) -> list[Any]:
            return [to_array(onnx.load_tensor(home / f"{kind}_{k}.pb")) for k in range(count)]

        names = about["outputs"]
        expected, allowed = stored("output", len(names)), stored("tolerance", len(names))
        if outputs:
            ways = ([f"output_{k}", name] for k, name in enumerate(names))
            actual = [saved(outputs / home.name, way, like) for way, like in zip(ways, expected)]  # noqa: B905
        else:
            feeds = dict(zip(about["inputs"], stored("input", len(about["inputs"]))))  # noqa: B905
            try:
                run = run or load()
                actual = run({name: array.copy() for name, array in feeds.items()})
            except (LookupError, ImportError):
                raise
            except Exception as error:
                if run is None:
                    return [_finding("load-error", "model", f"it does not load: {error}")], 0
                findings.append(_finding("run-error", "model", f"it fails: {error}", label))
                run = None  # an error may leave a session unfit
                continue
        if len(actual) != len(names):
            raise LookupError(f"the file has {len(actual)} outputs, and the kit {len(names)}")
        for k, name in enumerate(names):
            code, text, share = fault_in(expected[k], allowed[k], actual[k], data_set["rules"][k])
            if not (code or outputs) and actual[k].dtype != expected[k].dtype:
                code, text = "dtype", f"is {actual[k].dtype}, and PyTorch gives {expected[k].dtype}"
            findings += [_finding(code, name, f"{name} {text}", label)] * bool(code)
            margin = max(margin, min(share, 1e9)) if share == share else 1e9
    return findings, margin


def few_bits(path: Path) -> set[int]:
    """The half and quantized types among its matrices."""
    graph = onnx.load(path, load_external_data=False).graph
    stored = {tensor.data_type for tensor in graph.initializer if len(tensor.dims) > 1}
    kinds = onnx.TensorProto
    return stored - {kinds.FLOAT, kinds.DOUBLE, kinds.INT32, kinds.INT64, kinds.BOOL}


def digest_of(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while piece := stream.read(2**20):
            digest.update(piece)
    return digest.hexdigest()


def check(given: argparse.Namespace) -> bool:
    about = json.loads((HERE / "kit.json").read_text("utf-8-sig"))
    if about["format"] > FORMAT:
        raise LookupError(f"the kit has format {about['format']}, and this script reads {FORMAT}")
    report = given.report or HERE / "report.json"
    if report.exists() and not re.match(
        rb'\s*\{\s*"format": \d+,\s*"environment"', report.read_bytes()
    ):
        raise LookupError(f"{report} is no report. Give --report another name")
    if not (path := given.onnx or HERE / about["onnx"]).is_file() and not given.outputs:
        raise LookupError(f"{path} is missing")
    if given.onnx and few_bits(path) != set(about["few_bits"]):
        raise LookupError(f"{path} has another precision than the kit's file. Make a kit from it")
    versions = {"numpy": np.__version__, "platform": platform.platform()}
    typed, options = _split(given.runtime or given.provider or "cpu")
    place = (
        "saved outputs"
        if given.outputs
        else about["runtimes"].get(typed, typed)
        if given.runtime
        else typed.removesuffix("executionprovider")
    )

    def load() -> Any:
        if given.runtime:
            return on_another(path, about, given.runtime, versions)
        return on_onnxruntime(path, given.provider or "cpu", versions)

    found, margin = judge(about, load, given.outputs)
    wrong = len({str(finding["rows"]) for finding in found})
    found = [*{(f["code"], f["subject"]): f for f in reversed(found)}.values()][::-1]
    if about["errors"] and not found and path.is_file() and digest_of(path) == about["sha256"]:
        found = about["errors"]  # which no output shows, such as lost state
    result = {
        **about["file"],
        "provider": place,
        "provider_options": ",".join(f"{k}={v}" for k, v in sorted(options.items())) or None,
        "runtime": None
        if given.outputs
        else place.partition("-")[0]
        if given.runtime
        else "onnxruntime",
        "check": "outputs",
        "status": "failed" if found else "passed",
        "findings": found,
        "margin": margin,
        "examples": len(about["data_sets"]),
    }
    whole = {
        "format": REPORT_FORMAT,
        "environment": about["environment"] | versions,
        "results": [result],
    }
    for finding in found:
        print(
            f"{finding['code']}: {finding['headline']}",
            *(f"  {k}: {v}" for k, v in finding["rows"]),
            sep="\n",
        )
    count = len(about["data_sets"])
    verdict = (
        f"wrong on {wrong} of {count} data sets" if wrong else "not passed when the kit was made"
    )
    verdict = "cannot load" if found and found[0]["code"] == "load-error" else verdict
    print(
        f"{about['file']['case']} on {place}:",
        verdict if found else f"right on all {count} data sets (margin {margin:.2g})",
    )
    report.write_text(json.dumps(whole, indent=1) + "\n", "utf-8")
    print(f"wrote {report}")
    return not found


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    where = parser.add_mutually_exclusive_group().add_argument
    where("--provider", metavar="NAME[:KEY=VALUE,...]")
    where("--runtime", metavar="NAME[:KEY=VALUE,...]")
    where("--outputs", metavar="DIR", type=Path)
    parser.add_argument("--onnx", type=Path, help="another file with the same inputs and outputs")
    parser.add_argument("--report", type=Path, help="default: report.json, in the kit")
    given = parser.parse_args()
    given.runtime = None if (given.runtime or "").lower() == "onnxruntime" else given.runtime
    try:
        return 0 if check(given) else 1
    except Exception as error:
        print(
            f"Cannot tell: {error if type(error) is LookupError else repr(error)}", file=sys.stderr
        )
        return 2


if __name__ == "__main__":
    sys.exit(main())
