"""A model's place, on the Hugging Face Hub or in a folder, and the libraries that read it."""

import importlib
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError, one_line
from harness.core.files import read_json
from harness.exporters.quiet import quiet
from harness.model.isolation import isolated

SETTINGS = ("config.json", "adapter_config.json", "model_index.json")


@dataclass(frozen=True)
class Source:
    """`place` is an id on the Hub or a folder. Without `weights`, only a skeleton is built."""

    place: str
    trust_remote_code: bool = False
    weights: bool = True

    def __post_init__(self) -> None:
        if importlib.util.find_spec("transformers") is None:
            raise UsageError("hf: models need transformers. Install onnx-parity's `hub` extra.")
        folder = Path(self.place)
        if folder.is_dir() and not any((folder / name).is_file() for name in SETTINGS):
            raise UsageError(f"{self.place} has no config.json, so it is no transformers model.")
        if not folder.is_dir() and (folder.is_absolute() or self.place.startswith(".")):
            raise UsageError(f"Cannot read {self.place}: no such folder.")

    @property
    def name(self) -> str:
        return Path(self.place).resolve().name if Path(self.place).is_dir() else self.place

    def load(self, auto_class: str, what: str, **options: Any) -> Any:
        with self.reading(what) as transformers:
            return getattr(transformers, auto_class).from_pretrained(
                self.place, trust_remote_code=self.trust_remote_code, **options
            )

    def file(self, name: str) -> Path | None:
        with self.reading("configuration" if name in SETTINGS else name) as transformers:
            found = transformers.utils.cached_file(
                self.place,
                name,
                _raise_exceptions_for_missing_entries=False,
                _raise_exceptions_for_connection_errors=name == SETTINGS[0],
            )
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
            with isolated(), quiet():
                yield importlib.import_module(library)
        except UsageError:
            raise
        except Exception as error:
            if "trust_remote_code" in str(error) and not self.trust_remote_code:
                raise UsageError(
                    f"{self.name} needs code of its own, which was not run. If you trust it, pass "
                    "--trust-remote-code, or trust_remote_code=True."
                ) from None
            raise UsageError(f"Cannot load the {what} of {self.name}: {_why(error)}") from error


def _why(error: BaseException) -> str:
    """A lazy import hides the failure that is behind it."""
    text, cause = f"{type(error).__name__}: {error}", error.__cause__
    is_hidden = isinstance(error, ImportError) and cause is not None
    return one_line(f"{text} ({_why(cause)})" if is_hidden and cause else text)
