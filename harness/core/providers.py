"""Execution providers, by the names that users type."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.core.errors import UsageError, unknown
from harness.core.runtimes import ONNXRUNTIME, OTHER_RUNTIMES, OtherRuntime
from harness.core.serving import SWITCH
from harness.core.wording import short_name

LIBRARY = "library"  # the option that gives a plugin's path
_PATH_OF_A_LIBRARY = re.compile(r"([^=]*\.(?:so|dll|dylib)(?:\.\d+)*)\s*(?::(.*))?", re.IGNORECASE)
_DEFAULT_OPTIONS = {
    # TF32 keeps 10 bits of a float32 product, which would drown the faults that we look for.
    # The arena would otherwise take far more of a shared GPU than the model needs.
    "cuda": {"use_tf32": "0", "arena_extend_strategy": "kSameAsRequested"}
}


@dataclass(frozen=True)
class Provider:
    """If a provider does not work, that is an error when it is `required`, and else a skip."""

    name: str
    options: tuple[tuple[str, str], ...] = ()
    required: bool = field(default=True, compare=False)

    @property
    def other(self) -> OtherRuntime | None:
        """Its runtime, if that is not onnxruntime."""
        runtime, _, device = self.name.partition("-")
        return OTHER_RUNTIMES.get(runtime) if device else None

    @property
    def runtime(self) -> str:
        return self.other.name if self.other else ONNXRUNTIME

    @property
    def device(self) -> str:
        return self.name.partition("-")[2]

    @property
    def options_text(self) -> str | None:
        return ",".join(f"{key}={value}" for key, value in self.options) or None

    @property
    def library(self) -> str | None:
        return dict(self.options).get(LIBRARY)

    @property
    def own_options(self) -> dict[str, str]:
        return {key: value for key, value in self.options if key != LIBRARY}

    @property
    def all_options(self) -> dict[str, str]:
        """What onnxruntime gets."""
        return _DEFAULT_OPTIONS.get(self.name, {}) | self.own_options

    def with_options(self, **options: str | None) -> "Provider":
        """None takes one away."""
        merged = sorted((dict(self.options) | options).items())
        return replace(self, options=tuple((k, v) for k, v in merged if v is not None))

    def __str__(self) -> str:
        return f"{self.name}:{self.options_text}" if self.options else self.name


CPU = Provider("cpu")
REAL_HALF = Provider("cpu", (("arithmetic", "half"),))
WIDE_SUMS = Provider("cpu", (("sums", "wide"),))
LOWER_LEVELS = tuple(Provider("cpu", (("level", level),)) for level in ("extended", "basic"))
DEFAULT_PROVIDERS = (CPU, Provider("cuda", required=False))


def parse_provider(given: object) -> Provider:
    """`"openvino"`, `"openvino:precision=FP32,num_of_threads=1"` or `(name, options)`. The path
    of a plugin's library may stand for the name."""
    if isinstance(given, Provider):
        return given
    if isinstance(given, os.PathLike):
        given = os.fspath(given), {}
    if isinstance(given, str):
        path = _PATH_OF_A_LIBRARY.fullmatch(given.strip())
        name, text = path.groups("") if path else given.partition(":")[::2]
        # A comma starts a new option only before `key=`, so that `HETERO:GPU,CPU` stays one value.
        pairs = [item.partition("=") for item in re.split(r",(?=[^,]*=)", text) if item.strip()]
        if all(equals for _, equals, _ in pairs):
            given = name, {key.strip(): value.strip() for key, _, value in pairs}
    match given:
        case (str(name), Mapping() as options) if _PATH_OF_A_LIBRARY.fullmatch(name):
            stem = re.sub(r"^(lib)?(onnxruntime_providers_)?|\..*", "", Path(name).name.lower())
            return parse_provider((stem.removesuffix("_plugin"), {**options, LIBRARY: name}))
        case (str(name), Mapping() as options):
            return Provider(short_name(name), tuple(sorted(map(_as_option, options.items()))))
    raise UsageError(
        f"A provider is a name, 'name:key=value,key=value' or (name, options); got {given!r}."
    )


def parse_runtime(given: object) -> tuple[Provider, ...]:
    """`"opencv"`, `"web-webgpu"`, `"openvino:precision=f32"` or `(name, options)`."""
    if not isinstance(given, str | tuple | list | Provider):
        raise UsageError(f"A runtime is a name, such as 'openvino'; got {given!r}.")
    typed = parse_provider(given)
    if typed.name == ONNXRUNTIME:
        if typed.options:
            raise UsageError("onnxruntime takes its options by provider, or as session options.")
        return DEFAULT_PROVIDERS
    names = {other.package: f"{name}-{other.devices[0]}" for name, other in OTHER_RUNTIMES.items()}
    for name, other in OTHER_RUNTIMES.items():
        names[name] = names[other.package]
        names |= {f"{name}-{device}": f"{name}-{device}" for device in other.devices}
    if (name := re.sub(r"[_ ]", "-", typed.name)) not in names:
        raise unknown("runtime", typed.name, [ONNXRUNTIME, *names])
    return (replace(typed, name=names[name]),)


def places(named: Sequence[Provider], runtimes: Sequence[Provider]) -> tuple[Provider, ...]:
    """Where a file is to run. Providers that are `named` stand for onnxruntime's usual ones."""
    return tuple(dict.fromkeys([*named, *(p for p in runtimes if p.other or not named)]))


def _as_option(item: tuple[str, object]) -> tuple[str, str]:
    """The worker is started with or without TF32, so that switch must have one spelling."""
    key, value = item[0], str(item[1])
    if key.lower().replace("-", "_") != "use_tf32":
        return key, value
    if value.lower() not in SWITCH:
        raise UsageError(f"use_tf32 must be true, false, 1 or 0, not {value!r}.")
    return "use_tf32", str(int(SWITCH[value.lower()]))


def moved_to_the_cpu(name: str, before: float | None, after: float | None) -> str | None:
    """From the provider's share of the nodes of two files."""
    if before is None or after is None or after >= before:
        return None
    return f"more falls back to the CPU: {name} runs {after:.0%} of the nodes, and ran {before:.0%}"
