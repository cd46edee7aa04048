"""A case and its options on their way to the child, as files.

cloudpickle carries lambdas and local classes, and `torch.save` keeps tensors on shared storage.
The user's modules are imported again in the child, so that what they register exists there too.
The data that their code reads is sent along, since a second import may draw or set it otherwise.
"""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import marshal
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import (
    CodeType,
    FunctionType,
    SimpleNamespace,
)
from typing import Any

import cloudpickle
import numpy as np
import torch

from harness.core.stacks import is_users_file
from harness.model import tree
from harness.model.isolation import isolated

# By module name: the file, and when it was changed.
Sources = Mapping[str, tuple[str, int]]
# Their maintainers run these from a checkout, where they look like a user's own code.
_LIBRARIES = ("torch", "functorch", "onnx", "onnx_ir", "onnxscript", "transformers", "numpy")
_WITHOUT_REFERENCES = 2  # marshal's version whose bytes depend on the value alone
_DATA = (bool, int, float, str, type(None), torch.dtype, torch.Tensor, torch.nn.Module, np.ndarray)


def users_modules() -> Sources:
    sources = {}
    for name, module in list(sys.modules.items()):
        if not name.startswith("__") and name.partition(".")[0] not in _LIBRARIES:
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and file.lower().endswith(".py") and is_users_file(file):
                with suppress(OSError):
                    sources[name] = file, Path(file).stat().st_mtime_ns
    return sources


def save(value: object, path: Path, sources: Sources) -> None:
    """Raises whatever a part of `value` raises when it is pickled."""
    met: deque[type | FunctionType] = deque()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, _DataOfTheCode):
                return list, (), None, _data_read_by(met, sources)
            if isinstance(part, CodeType):  # cloudpickle would drop the name of its file
                return marshal.loads, (marshal.dumps(part, _WITHOUT_REFERENCES),)
            reduced = super().reducer_override(part)
            if isinstance(part, type | FunctionType) and part.__module__ in sources:
                met.append(part)
            return reduced

    module: Any = SimpleNamespace(Pickler=Pickler, __name__="cloudpickle")
    with path.open("wb") as file:
        torch.save((value, _DataOfTheCode()), file, module, cloudpickle.DEFAULT_PROTOCOL)


def load(path: Path) -> Any:
    with isolated():
        value, data = torch.load(path, weights_only=False)  # our own parent wrote it
    for owner, name, item in filter(None, data):
        setattr(importlib.import_module(owner) if isinstance(owner, str) else owner, name, item)
    return value


class _DataOfTheCode:
    """Pickled last, when all the code that the value uses has been met."""


def _data_read_by(met: deque[type | FunctionType], sources: Sources) -> Iterator[Any]:
    seen: set[object] = set()
    while met:
        if (code := met.popleft()) in seen:
            continue
        seen.add(code)
        for owner, name, item in _names_used_by(code, sources):
            item = getattr(item, "__func__", item) if isinstance(owner, type) else item
            if isinstance(item, type | FunctionType):
                met.extend([item] * (item.__module__ in sources))
            elif not name.startswith("__") and all(
                isinstance(leaf, _DATA) for _, leaf in tree.leaves(item)
            ):
                yield from ((owner, name, item), None, None)  # pickle reads ahead


def _names_used_by(code: type | FunctionType, sources: Sources) -> Iterator[tuple[Any, str, Any]]:
    if isinstance(code, type):
        is_fixed = type(code).__module__ == "enum"
        yield from ((code, "", base) for base in code.__bases__)
        yield from ((code, name, item) for name, item in vars(code).items() if not is_fixed)
        return
    names, tables = set(_names_in(code.__code__)), [code.__globals__]
    modules = (code.__globals__.get(name) for name in sorted(names))
    tables += [vars(m) for m in modules if isinstance(m, type(sys)) and m.__name__ in sources]
    for table in tables:
        if table.get("__name__") in sources:
            yield from ((table["__name__"], n, table[n]) for n in sorted(names & table.keys()))
    if wrapped := getattr(code, "__wrapped__", None):
        yield code.__module__, "__wrapped__", wrapped


class _ParentsModules(importlib.abc.MetaPathFinder):
    """Finds each where the parent did: pytest and targets load files that are on no path."""

    def __init__(self) -> None:
        self.sources: Sources = {}

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name in self.sources:
            loader = importlib.machinery.SourceFileLoader(name, self.sources[name][0])
            return importlib.util.spec_from_file_location(name, loader.path, loader=loader)
        is_a_bare_folder = any(other.startswith(f"{name}.") for other in self.sources)
        if is_a_bare_folder and not importlib.machinery.PathFinder.find_spec(name, path):
            return importlib.machinery.ModuleSpec(name, None, is_package=True)
        return None


_finder = _ParentsModules()


def adopt_modules(sources: Sources, preloaded: Sequence[str] = ()) -> None:
    """In the child. Once one of the user's modules is another file, all are imported anew."""
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    known = {**users_modules(), **_finder.sources}
    if any(known.get(name, source) != source for name, source in sources.items()):
        forget_modules()
    _finder.sources = sources
    with isolated():
        for name in preloaded:
            importlib.import_module(name)


def forget_modules() -> None:
    for name in users_modules():
        del sys.modules[name]
    _finder.sources = {}
    importlib.invalidate_caches()


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
