"""A model's place, on the Hugging Face Hub or in a folder, and the libraries that read it."""

import importlib
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError, one_line
from harness.core.files import read_json
from harness.core.trust import SETTINGS
from harness.exporters.quiet import quiet
from harness.model.isolation import isolated
from harness.sources.hub.outages import is_known_to_the_cache, refusing_outages

# Most models have none of these, so a cache that has never been asked for one is taken at its word.
_RARE = (*SETTINGS, "modules.json", "processor_config.json")


@dataclass(frozen=True)
class HubRepo:
    """`place` is an id on the Hub or a folder. Without `weights`, only a skeleton is built.
    `revision` is a branch, a tag or a commit."""

    place: str
    trust_remote_code: bool = False
    weights: bool = True
    revision: str | None = None

    def __post_init__(self) -> None:
        if importlib.util.find_spec("transformers") is None:
            raise UsageError("hf: models need transformers. Install onnx-parity's `hub` extra.")
        folder = Path(self.place)
        if folder.is_dir() and not any((folder / name).is_file() for name in SETTINGS):
            raise UsageError(f"{self.place} has no config.json, so it is no transformers model.")
        if not folder.is_dir() and (folder.is_absolute() or self.place.startswith(".")):
            raise UsageError(f"Cannot read {self.place}: no such folder.")

    @classmethod
    def at(cls, typed: str, trust_remote_code: bool, weights: bool) -> "HubRepo":
        """From a folder, `ID` or `ID@REVISION`."""
        place, mark, revision = typed.rpartition("@")
        if Path(typed).is_dir() or not mark:
            return cls(typed, trust_remote_code, weights).pinned()
        if Path(place).is_dir() or not revision.strip():
            raise UsageError(f"{typed}: a revision follows a model's id, as in org/model@v2.")
        return cls(place.strip(), trust_remote_code, weights, revision.strip()).pinned()

    def pinned(self) -> "HubRepo":
        """At the commit that its revision is now, so that all files come from that one."""
        if Path(self.place).is_dir():
            return self
        found = next(filter(None, map(self.file, SETTINGS)), None)
        return replace(self, revision=found.parent.name) if found else self

    @property
    def notes(self) -> tuple[str, ...]:
        return (f"{self.place} at revision {self.revision}",) if self.revision else ()

    @property
    def name(self) -> str:
        return Path(self.place).resolve().name if Path(self.place).is_dir() else self.place

    def load(self, auto_class: str, what: str, **options: Any) -> Any:
        with self.reading(what) as transformers:
            return getattr(transformers, auto_class).from_pretrained(
                self.place,
                revision=self.revision,
                trust_remote_code=self.trust_remote_code,
                **options,
            )

    def file(self, name: str) -> Path | None:
        with self.reading("configuration" if name in SETTINGS else name) as transformers:
            found = transformers.utils.cached_file(
                self.place,
                name,
                revision=self.revision,
                _raise_exceptions_for_missing_entries=False,
                _raise_exceptions_for_connection_errors=name == SETTINGS[0],
            )
            is_offline = importlib.import_module("huggingface_hub").is_offline_mode()
        is_in_doubt = is_offline and not (found or name in _RARE or Path(self.place).is_dir())
        if is_in_doubt and not is_known_to_the_cache(self.place, name, self.revision):
            raise UsageError(f"{name} of {self.name} is not downloaded, and HF_HUB_OFFLINE is set.")
        return Path(found) if found else None

    def settings(self, name: str) -> Any:
        """Empty if there is no such file."""
        return read_json(file) if (file := self.file(name)) else {}

    @contextmanager
    def reading(self, what: str, library: str = "transformers") -> Iterator[Any]:
        if importlib.util.find_spec(library) is None:
            extra = library.replace("_", "-")
            raise UsageError(f"{self.name} needs {extra}. Install onnx-parity's `{extra}` extra.")
        try:
            with isolated(), quiet(), refusing_outages():
                yield importlib.import_module(library)
        except UsageError:
            raise
        except Exception as error:
            if "trust_remote_code" in str(error) and not self.trust_remote_code:
                raise UsageError(
                    f"{self.name} needs code of its own, which was not run. If you trust it, pass "
                    "--trust-remote-code, or trust_remote_code=True."
                ) from None
            init = Path(self.place, "__init__.py")
            hint = f" If it is a package of cases, name {init}." * init.is_file()
            raise UsageError(
                f"Cannot load the {what} of {self.name}: {_why(error)}{hint}"
            ) from error


def _why(error: BaseException) -> str:
    """A lazy import hides the failure that is behind it."""
    text, cause = f"{type(error).__name__}: {error}", error.__cause__
    is_hidden = isinstance(error, ImportError) and cause is not None
    return one_line(f"{text} ({_why(cause)})" if is_hidden and cause else text)
