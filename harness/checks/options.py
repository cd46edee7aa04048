"""The arguments of `verify` and `export`, all checked before any work starts."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import onnx

from harness.artifact.file import Record, path_of
from harness.artifact.storage.reading import load_graph
from harness.core.errors import UsageError, unknown
from harness.core.files import as_path
from harness.core.findings import CheckName
from harness.core.measure.scores import THRESHOLDS
from harness.core.measure.tolerance import Tolerance
from harness.core.schema import Key
from harness.exporters.internals import features
from harness.exporters.settings import EXPORTERS, LIFTS, MODES, Settings
from harness.reference.trials import Reference
from harness.report.known import KnownFault, load_known_faults
from harness.runtime.process import Worker, shared_worker
from harness.runtime.providers import DEFAULT_PROVIDERS, Provider, parse_provider

Bound = float | Mapping[str, float] | None

DIAGNOSIS_SECONDS = 180.0
PRECISIONS = ("full", *THRESHOLDS)
_OLDEST_OPSET = 7
_THRESHOLD_RANGES = {"cosine": (0, 1), "snr": (0, 200), "top_k": (0, 1)}
# Arguments of torch.onnx.export that are ours to set, and where the user sets them instead.
_RESERVED = {
    **dict.fromkeys(
        ("model", "args", "kwargs", "input_names", "output_names"), "set it on the Case"
    ),
    "dynamic_shapes": "use Case(dynamic_shapes=...)",
    "dynamic_axes": "use Case(dynamic_axes=...)",
    "f": "use export(case, path)",
    "fake_context": "use modes=",
    "dynamo": "use exporter=",
    "opset_version": "use opset=",
    "export_params": 'use lift="all" for a file without weights',
}


@dataclass(frozen=True)
class Options:
    settings: Settings
    modes: tuple[str, ...]
    providers: tuple[Provider, ...]
    onnx: Path | None
    examples: int | None
    seconds: float | None
    seed: int
    strict: bool
    checks: tuple[str, ...]
    rtol: Bound
    atol: Bound
    timeout: float
    known_faults: tuple[KnownFault, ...]
    worker: Worker
    diagnose: float
    bundles: Path | None
    bind: Mapping[str, str]
    precision: str | None
    thresholds: Mapping[str, float]
    graph_pass: Callable[[Any], Any] | None


def parse_settings(exporter: Any, opset: Any, lift: Any, export_options: Any) -> Settings:
    if not callable(exporter) and exporter not in EXPORTERS:
        raise unknown("exporter", exporter, EXPORTERS)
    if lift is not None and lift not in LIFTS:
        raise unknown("lift", lift, LIFTS)
    if opset is not None:
        _check_integer("opset", opset, _OLDEST_OPSET, onnx.defs.onnx_opset_version())
    if export_options is not None and not isinstance(export_options, Mapping):
        raise UsageError(f"export_options must be a dict, not {type(export_options).__name__}.")
    settings = Settings(exporter, opset, lift, dict(export_options or {}))
    if callable(exporter) and settings != Settings(exporter):
        raise UsageError("opset, lift and export_options do not reach an exporter function.")
    if callable(exporter) or not features.has_exporter(exporter):
        return settings
    names = features.legacy_parameters() if exporter == "legacy" else features.export_parameters()
    accepted = {*names, "external_data"} - _RESERVED.keys()
    for key in settings.options:
        if key in _RESERVED:
            raise UsageError(f"export_options cannot have {key!r}: {_RESERVED[key]}.")
        if key not in accepted:
            raise unknown("export option", key, sorted(accepted))
    return settings


def parse_options(
    *,
    exporter: Any = "dynamo",
    modes: Any = ("real",),
    providers: Any = None,
    opset: Any = None,
    lift: Any = None,
    export_options: Any = None,
    onnx: Any = None,
    examples: Any = None,
    seed: Any = 0,
    strict: Any = False,
    checks: Any = None,
    rtol: Any = None,
    atol: Any = None,
    timeout: Any = 300.0,
    known_faults: Any = None,
    runtime_python: Any = None,
    seconds: Any = None,
    diagnose: Any = True,
    bundles: Any = None,
    bind: Any = None,
    precision: Any = None,
    thresholds: Any = None,
    graph_pass: Any = None,
    **unexpected: Any,
) -> Options:
    for name in unexpected:
        raise unknown("option", name, list(inspect.signature(parse_options).parameters)[:-1])
    settings = parse_settings(exporter, opset, lift, export_options)
    modes = _choices("mode", modes, MODES)
    checks = (
        get_args(CheckName) if checks is None else _choices("check", checks, get_args(CheckName))
    )
    if isinstance(providers, Mapping):
        providers = list(providers.items())
    if providers is not None:
        providers = tuple(dict.fromkeys(map(parse_provider, _several("provider", providers))))
    if onnx is not None:
        if settings != Settings() or modes != ("real",):
            raise UsageError(
                "onnx= judges a finished file, so exporter, modes, opset, lift and export_options "
                "do not apply."
            )
        onnx = path_of(onnx)
        Record.read_from(load_graph(onnx))
    _check_bind(bind, onnx)
    _check_measure(precision, thresholds)
    if graph_pass is not None and not callable(graph_pass):
        raise UsageError(f"graph_pass must be a function of a ModelProto, not {graph_pass!r}.")
    if examples is not None:
        _check_integer("examples", examples, 0)
    _check_integer("seed", seed, 0, 2**63 - 1)
    for name, bound in (("rtol", rtol), ("atol", atol)):
        for number in bound.values() if isinstance(bound, Mapping) else [bound or 0]:
            if not isinstance(number, int | float) or not 0 <= number < math.inf:
                raise UsageError(f"{name} must be a finite number from 0 up, not {number!r}.")
    if not isinstance(timeout, int | float) or not timeout > 0:
        raise UsageError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise UsageError(f"seconds must be a finite, positive number, not {seconds!r}.")
    if not isinstance(diagnose, int | float) or not diagnose >= 0:
        raise UsageError(f"diagnose must be True, False or a number of seconds, not {diagnose!r}.")
    if bundles is not None:
        bundles = as_path(bundles, "bundles")
    worker = shared_worker(runtime_python)
    for provider in providers or ():
        provider.runtime_name(worker)
    faults: tuple[KnownFault, ...] = ()
    versions = worker.versions()
    for file in known_faults if isinstance(known_faults, list | tuple) else [known_faults]:
        if file is not None:
            faults += load_known_faults(as_path(file, "known_faults"), versions)
    return Options(
        settings=settings,
        modes=modes,
        providers=providers or DEFAULT_PROVIDERS,
        onnx=onnx,
        examples=examples,
        seconds=seconds,
        seed=seed,
        strict=bool(strict),
        checks=checks,
        rtol=rtol,
        atol=atol,
        timeout=timeout,
        known_faults=faults,
        worker=worker,
        diagnose=DIAGNOSIS_SECONDS if diagnose is True else float(diagnose),
        bundles=bundles,
        bind=dict(bind or {}),
        precision=precision,
        thresholds=dict(thresholds or {}),
        graph_pass=graph_pass,
    )


def _check_bind(bind: Any, onnx: Path | None) -> None:
    if bind is None:
        return
    if not isinstance(bind, Mapping) or not all(type(n) is str for n in (*bind, *bind.values())):
        raise UsageError('bind must map the file\'s names to the model\'s, as in {"in_0": "x"}.')
    if bind and onnx is None:
        raise UsageError("bind names the ports of a finished file, so it needs onnx=.")


def _check_measure(precision: Any, thresholds: Any) -> None:
    if precision is not None and precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    if thresholds is None:
        return
    if not isinstance(thresholds, Mapping):
        raise UsageError('thresholds must be a dict, such as {"cosine": 0.98}.')
    for name, least in thresholds.items():
        if name not in _THRESHOLD_RANGES:
            raise unknown("threshold", name, _THRESHOLD_RANGES)
        low, high = _THRESHOLD_RANGES[name]
        if type(least) not in (int, float) or not low <= least <= high:
            raise UsageError(f"The threshold {name} must be from {low} to {high}, not {least!r}.")


def fixed_tolerances(
    options: Options, reference: Reference, precision: str = "full"
) -> dict[Key, Tolerance]:
    """The values that the user gave a fixed tolerance, by number or by name. In lower precision,
    all others get thresholds."""
    behaviour, given = reference.behaviour, reference.model.case.output_names or ()
    outputs = [Key("user", source) for source in behaviour.outputs]
    by_name = {key.source: key for key in (*behaviour.written, *outputs)}
    by_name |= dict(zip(given, outputs, strict=False))

    def spread(bound: Bound) -> dict[Key, float]:
        if not isinstance(bound, Mapping):
            return {} if bound is None else dict.fromkeys((*behaviour.written, *outputs), bound)
        for name in bound.keys() - by_name.keys():
            raise unknown("output in rtol or atol", name, by_name)
        return {by_name[name]: number for name, number in bound.items()}

    rtol, atol = spread(options.rtol), spread(options.atol)
    fixed = {key: Tolerance(rtol.get(key, 0.0), atol.get(key, 0.0)) for key in (*rtol, *atol)}
    if precision == "full":
        return fixed
    loose = Tolerance(0.0, 0.0, replace(THRESHOLDS[precision], **options.thresholds))
    return dict.fromkeys((*behaviour.written, *outputs), loose) | fixed


def _several(what: str, given: Any) -> list[Any]:
    items = (
        list(given)
        if isinstance(given, Iterable) and not isinstance(given, str | Mapping)
        else [given]
    )
    if not items:
        raise UsageError(f"{what}s is empty, so nothing would be checked.")
    return items


def _choices(what: str, given: Any, choices: tuple[str, ...]) -> tuple[str, ...]:
    items = _several(what, given)
    for item in items:
        if item not in choices:
            raise unknown(what, item, choices)
    return tuple(choice for choice in choices if choice in items)


def _check_integer(name: str, value: Any, low: int, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high:
        span = f"from {low} " + ("up" if high == math.inf else f"to {high}")
        raise UsageError(f"{name} must be a whole number {span}, not {value!r}.")
