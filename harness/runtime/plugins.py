"""Providers that come as libraries of their own, from `onnxruntime-ep-*` packages or a path."""

import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

from harness.core.errors import FaultError, UsageError, one_line
from harness.core.providers import Provider
from harness.core.wording import short_name
from harness.runtime.process import Worker

_SECONDS = 120


class Plugin(NamedTuple):
    """`library` is a package's name or a path."""

    name: str
    library: str


class Devices(NamedTuple):
    """Each with its provider's name. `why_none` explains an empty list."""

    found: list[tuple[str, str]]
    why_none: str


def plugin_for(worker: Worker, provider: Provider) -> Plugin | None:
    """A path wins over a provider that is built in, and that over a package."""
    if provider.library:
        if not (path := Path(provider.library).expanduser()).is_file():
            raise UsageError(f"Cannot read {path}, the library of {provider.name}: no such file.")
        return Plugin(provider.name, str(path.absolute()))
    if provider.name in map(short_name, worker.greeting["providers"]):
        return None
    return installed_plugins(worker).get(provider.name)


def installed_plugins(worker: Worker) -> dict[str, Plugin]:
    """CUDA's packages end in its major version."""
    names = {re.sub(r"onnxruntime_ep_|_|\d+$", "", p): p for p in packages(worker)["plugins"]}
    return {name: Plugin(name, package) for name, package in names.items()}


@functools.cache
def packages(worker: Worker) -> dict[str, Any]:
    return _ask(worker, {"do": "packages"})


@functools.cache
def devices_of(worker: Worker, plugin: Plugin | None) -> Devices:
    try:
        reply = _ask(worker, {"do": "devices", "plugin": plugin})
    except FaultError as fault:
        return Devices([], str(fault))
    why = reply.get("error") or reply.get("misuse") or "it finds no device"
    return Devices([(name, device) for name, device in reply.get("devices", ())], one_line(why))


def _ask(worker: Worker, request: dict[str, Any]) -> dict[str, Any]:
    with worker.lock:
        if worker.pid is None:
            worker.start()
        return worker.request(request, [], _SECONDS, "looking for providers")[0]
