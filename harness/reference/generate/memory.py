"""Failing inputs, kept on disk so that the next run tries them first.

This is a cache: an entry that cannot be read or written is passed over.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.core.errors import UsageError
from harness.core.staging import make_private_folder, staged
from harness.model.inputs.call import Call, fingerprint
from harness.model.tensors import as_tensor
from harness.reference.generate.profile import as_numbers
from harness.reference.generate.space import Space

_FORMAT = 1
_LARGEST = 2**22  # elements


@dataclass(frozen=True)
class Remembered:
    calls: Sequence[Call]
    label: str
    cause: str
    path: Path


class FailingInputs:
    """The entries of one case and one way to export it. Other domains or axes are another case."""

    def __init__(self, space: Space, variant: str | None) -> None:
        self._space, self._is_on, model = space, variant is not None, space.model
        kind = type(model.module)
        identity = [
            (_FORMAT, model.case.name, variant, kind.__module__, kind.__qualname__),
            model.call.describe(),
            [(a.input, a.index, a.low, a.high, a.step, a.offset) for a in model.axes],
            sorted(space.sizes.ranked),
            [
                (p.kind, p.order, p.bounds, repr(p.strategy), p.scalars)
                for p in space.profiles.values()
            ],
        ]
        home = Path(os.environ.get("HYPOTHESIS_STORAGE_DIRECTORY") or ".hypothesis")
        self._folder = home.absolute() / "onnx-parity" / _name(identity)

    def entries(self) -> Iterator[Remembered]:
        for path in sorted(self._folder.glob("*.npz")):
            try:
                yield self._read(path)
            except Exception:
                self.forget(path)

    def keep(self, calls: Sequence[Call], label: str, cause: str) -> None:
        profiles = self._space.profiles
        arrays = {
            f"{number}/{index}": as_numbers(tensor)
            for number, call in enumerate(calls)
            for index, (name, tensor) in enumerate(call.tensors().items())
            if tensor is not profiles[name].example
        }
        if sum(array.size for array in arrays.values()) <= _LARGEST and self._is_on:
            arrays["about"] = np.array(json.dumps([len(calls), label, cause]))
            path = self._folder / f"{_name(fingerprint(calls))}.npz"
            with suppress(UsageError, OSError):
                make_private_folder(self._folder.parent)
                with staged(path) as draft:
                    np.savez_compressed(draft, **arrays)  # type: ignore[arg-type]

    def forget(self, path: Path) -> None:
        with suppress(OSError):
            path.unlink()

    def _read(self, path: Path) -> Remembered:
        example = self._space.model.call
        with np.load(path, allow_pickle=False) as stored:
            count, label, cause = json.loads(str(stored["about"]))
            calls = [
                example.with_leaves(
                    {
                        name: as_tensor(stored[f"{number}/{index}"], like)
                        for index, (name, like) in enumerate(example.tensors().items())
                        if f"{number}/{index}" in stored
                    }
                )
                for number in range(count)
            ]
        return Remembered(calls, label, cause, path)


def _name(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
