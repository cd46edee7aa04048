"""Every option of a run, as plain data. The flags and the keys of pyproject.toml come from here."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args

from harness.core import serving, values
from harness.core.errors import UsageError
from harness.core.findings import CheckName
from harness.core.providers import DEFAULT_PROVIDERS, Provider, places
from harness.core.recipe import Recipe, parse_recipe
from harness.core.rules import Rule, parse_rules
from harness.core.scores import THRESHOLDS

Bound = float | Mapping[str, float] | None
Group = Literal[
    "export", "an existing file", "generated inputs", "verdict", "running", "isolation", "diagnosis"
]
# How a value is typed. A word counts in any letter case, and a plural is a flag that repeats.
Form = Literal[
    "word", "words", "text", "texts", "path", "whole", "number", "switch", "pairs", "figures"
]

MODES = ("real", "fake")
LIFTS = ("state", "all")
PRECISIONS = ("full", *THRESHOLDS)


@dataclass(frozen=True)
class Option:
    """`flag` is `--the-name` unless it is given, and None for no flag. `toml` has the types that
    pyproject.toml may hold, if not those of the `form`; with none, there is no such key. `unset` is
    what a default of None stands for."""

    group: Group
    form: Form
    help: str
    validate: values.Validate = lambda name, value: value
    flag: str | None = ""
    metavar: str | None = None
    toml: tuple[type, ...] | None = None
    unset: Any = None


def option(default: Any, *args: Any, **kwargs: Any) -> Any:
    return field(default=default, metadata={"option": Option(*args, **kwargs)})


@dataclass(frozen=True)
class Job:
    """Takes what `verify` takes, and raises UsageError for a bad value. `api.options` checks the
    rest: how the options go together, and what needs torch or a runtime."""

    # fmt: off
    exporter: str | Callable[..., object] = option(
        "dynamo", "export", "word", "such as dynamo (default) or torchscript; or MODULE:FUNCTION")
    modes: tuple[str, ...] = option(
        ("real",), "export", "words", "real (default) or fake", values.some_of(MODES), "--mode")
    opset: int | None = option(None, "export", "whole", "default: the exporter's")
    lift: str | None = option(
        None, "export", "word", "state: expose changed buffers as inputs; all: weights too",
        values.one_of(LIFTS))
    export_options: Mapping[str, Any] = option(
        None, "export", "pairs", "more arguments for the exporter", values.table, None, unset={})
    graph_pass: Callable[[Any], Any] | None = option(
        None, "export", "text", "check each export after this function has changed its ModelProto",
        values.such_that(callable, "a function of a ModelProto"), "--pass", "MODULE:FUNCTION")
    recipe: Recipe | None = option(
        None, "export", "path", "export with the steps that `fix` stored", parse_recipe,
        metavar="FILE")
    weights: bool = option(
        True, "export", "switch", "check a fake export without any weights",
        flag="--no-weights", toml=())
    cache: bool = option(
        True, "export", "switch", "export anew, even if nothing has changed", values.switch,
        flag="--no-cache")

    onnx: Path | None = option(
        None, "an existing file", "path", "check this file instead of exporting",
        values.path, metavar="FILE")
    bind: Mapping[str, str] = option(
        None, "an existing file", "pairs", "map a name in the file to one of the model",
        values.port_names, metavar="PORT=NAME", unset={})
    precision: str | None = option(
        None, "an existing file", "word", "full, half or quantized (default: as its weights are)",
        values.one_of(PRECISIONS))
    thresholds: Mapping[str, float] = option(
        None, "an existing file", "figures", "your own bar for such a file: cosine, snr or top_k",
        values.thresholds, "--threshold", "NAME=LEAST", unset={})
    approximate: bool = option(
        False, "an existing file", "switch", "accept a function that is off by about its rounding")

    examples: int | None = option(
        None, "generated inputs", "whole", "how many (default: by the model's size)",
        values.whole(0), metavar="N")
    seconds: float | None = option(
        None, "generated inputs", "number", "generate inputs for this long",
        values.number(lambda n: 0 < n < math.inf, "a finite, positive number"))
    valid: tuple[Rule, ...] = option(
        None, "generated inputs", "texts", "the serving contract: right-padding, batch=1, ...",
        parse_rules, metavar="RULE", toml=(str, list), unset=())
    seed: int = option(0, "generated inputs", "whole", "default: 0", values.whole(0, 2**63 - 1))

    checks: tuple[CheckName, ...] = option(
        None, "verdict", "words", "run only these checks, such as outputs,state",
        values.some_of(get_args(CheckName)), metavar="NAMES", unset=get_args(CheckName))
    rtol: Bound = option(
        None, "verdict", "number", "a fixed relative tolerance in place of the measured one",
        values.tolerance, toml=(int, float, dict))
    atol: Bound = option(
        None, "verdict", "number", "a fixed absolute tolerance in place of the measured one",
        values.tolerance, toml=(int, float, dict))
    metric: Callable[[Any], float] | None = option(
        None, "verdict", "text", "a score of the task, from the outputs on the case's samples",
        values.such_that(callable, "a function of a list of outputs"), metavar="MODULE:FUNCTION")
    max_drop: float | None = option(
        None, "verdict", "number", "how far the metric may fall", values.allowance)
    max_rise: float | None = option(
        None, "verdict", "number", "how far it may rise, if lower is better", values.allowance)
    budget: float | None = option(
        None, "verdict", "number", "seconds for the whole run; what they leave out is skipped",
        values.number(lambda n: 0 < n < math.inf, "a finite, positive number"), metavar="SECONDS")
    strict: bool = option(False, "verdict", "switch", "warnings count as errors")
    known_faults: tuple[Path, ...] = option(
        None, "verdict", "path", "a TOML file of expected failures",
        values.paths, metavar="FILE", toml=(), unset=())

    providers: tuple[Provider, ...] = option(
        None, "running", "texts", "NAME[:key=value,...], which must then work",
        values.providers, "--provider", unset=DEFAULT_PROVIDERS)
    runtime: tuple[Provider, ...] | None = option(
        None, "running", "texts", "onnxruntime (default), openvino, opencv, web or web-webgpu",
        values.runtimes, metavar="NAME")
    latency: bool = option(
        False, "running", "switch", "time PyTorch, and each file that passes", values.switch)
    runtime_python: Path | None = option(
        None, "running", "path", "run onnxruntime with this Python", values.path, metavar="PATH")
    custom_ops: tuple[str, ...] = option(
        None, "running", "texts", "a library of custom operators, or a package that has one",
        serving.libraries, metavar="LIBRARY", unset=())
    session_options: Mapping[str, Any] = option(
        None, "running", "pairs", "as the file will be served", serving.session_options,
        "--session-option", "NAME=VALUE", unset={})
    timeout: float = option(
        300.0, "running", "number", "seconds for one export, pass, load or run (default: 300)",
        values.number(lambda n: n > 0, "a positive number of seconds"))

    isolate: bool | None = option(
        None, "isolation", "switch", "run PyTorch in a supervised child (default: on)",
        values.switch)
    memory: float | None = option(
        None, "isolation", "number", "the most that a case may use (default: nearly all)",
        values.number(lambda n: n > 0, "a positive number of GiB"), metavar="GIB")

    diagnose: float = option(
        True, "diagnosis", "number", "time for finding what is to blame; 0 for none (default: 180)",
        values.diagnosis_seconds, metavar="SECONDS", toml=(bool, int, float))
    bundles: Path | None = option(
        None, "diagnosis", "path", "where each failure's reproducer goes (default: parity-out)",
        values.path, metavar="DIR")
    # fmt: on

    def __post_init__(self) -> None:
        if self.runtime is not None:  # from here on, each is one of the providers
            named = () if self.providers is None else values.providers("providers", self.providers)
            chosen = places(named, values.runtimes("runtime", self.runtime))
            object.__setattr__(self, "providers", chosen)
            object.__setattr__(self, "runtime", None)
        for name, declared in OPTIONS.items():
            is_unset = (value := getattr(self, name)) is None and getattr(Job, name) is None
            plain = declared.unset if is_unset else declared.validate(name, value)
            object.__setattr__(self, name, plain)
        if (self.metric is None) != (self.max_drop is None and self.max_rise is None):
            raise UsageError("A metric goes with max_drop, or with max_rise if lower is better.")
        if self.memory is not None and self.isolate is False:
            raise UsageError("memory limits the supervised child, so it needs isolate.")

    @property
    def steers_an_export(self) -> bool:
        chosen = self.exporter, self.modes, self.opset, self.lift, self.export_options
        return chosen != (Job.exporter, Job.modes, None, None, {}) or self.recipe is not None


OPTIONS: dict[str, Option] = {f.name: f.metadata["option"] for f in fields(Job)}


def providers_in(options: Mapping[str, Any]) -> tuple[Provider, ...]:
    named: dict[str, Any] = {name: options.get(name) for name in ("providers", "runtime")}
    return Job(**named).providers
