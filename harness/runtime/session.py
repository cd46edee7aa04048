"""What a runtime and its sessions offer. Callers ask for an ability, and never for a name."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol

from harness.core.arrays import Array
from harness.core.providers import Provider
from harness.core.threads import thread_budget, usable_cores

Meanwhile = Callable[[], object] | None
Outputs = list[Array | list[Array]]


@dataclass(frozen=True)
class Tuning:
    """A runtime's graph optimisations, where they are not to be the default ones."""

    level: str | None = None
    disabled: tuple[str, ...] = ()
    verbose: bool = False
    is_timed: bool = False  # its threads then spin between operators, as they do when it is served

    @property
    def threads(self) -> int:
        """0 leaves the choice to the runtime."""
        return usable_cores() if self.is_timed else thread_budget() or 0


AS_SHIPPED, UNOPTIMISED = Tuning(), Tuning("ORT_DISABLE_ALL")


@dataclass(frozen=True)
class Abilities:
    """`lower_levels` are the optimisation levels below the default, highest first. `patience` is
    the most seconds that are worth giving to one load or run."""

    lower_levels: tuple[str, ...] = ()
    patience: float = math.inf


class Runs(Protocol):
    def run(self, feeds: Mapping[str, Array]) -> Outputs:
        """In graph order. Raises FaultError, or UnsupportedError for a dtype that it lacks."""


class Session(Runs, Protocol):
    precision: str | None  # in which it computes float32, if it says
    threads: int | None

    def seconds(self, feeds: Mapping[str, Array], count: int) -> list[float]:
        """Of so many runs in a row, as its own process measures them."""

    def provider_share(self) -> float | None:
        """The share of the nodes that the provider took, or None if that cannot be known."""


class Runtime(Protocol):
    abilities: ClassVar[Abilities]

    def python_for(self, provider: Provider) -> str: ...

    def versions(self) -> dict[str, str]:
        """What a report must say in place of this process's own versions, and beside them."""
        return {}

    def name_of(self, provider: Provider) -> str:
        """Its own name for the provider. Raises UsageError if it knows none."""

    def library_of(self, provider: Provider) -> str | None:
        """The package or path of a provider that is a plugin."""
        return None

    def devices(self, provider: Provider) -> list[str]:
        return []

    def why_unavailable(self, provider: Provider) -> str | None: ...

    def saturates(self) -> bool:
        """Whether this CPU adds pairs of 8-bit products in 16 bits, as x86 without VNNI does."""
        return False

    def open(
        self,
        path: Path,
        provider: Provider,
        timeout: float,
        tuning: Tuning = AS_SHIPPED,
        while_loading: Meanwhile = None,
    ) -> AbstractContextManager[Session]:
        """On that provider and no other. `while_loading` is work to do here meanwhile."""

    def kept_open(self, path: Path, provider: Provider, timeout: float, tuning: Tuning) -> Session:
        """In a process of its own, which ends once the result is no longer used."""

    def log(self) -> str:
        """What it has printed since the last file was opened."""

    def apart(self) -> AbstractContextManager["Runtime"]:
        """The same runtime, for a session that stays open while this one serves others."""


class Backend(NamedTuple):
    """Where a file runs."""

    runtime: Runtime
    provider: Provider

    @property
    def python(self) -> str:
        return self.runtime.python_for(self.provider)
