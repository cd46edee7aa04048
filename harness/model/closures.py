"""A deep copy in which functions refer to the copy, where `copy.deepcopy` leaves them as they are.

A hook or a lambda that closes over `self` would otherwise run, and change, the original.
"""

import copy
import dis
import gc
import logging
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, TypeVar

import torch
from torch import nn

from harness.core.stacks import OUR_FOLDER, is_library_file

T = TypeVar("T")
Memo = dict[int, Any]

_BOUND_IN_C = (BuiltinMethodType, MethodWrapperType)
_NOT_COPIED = {FunctionType, MethodType, weakref.ref, tuple, *_BOUND_IN_C}
_DEAD_ENDS = (type, ModuleType, CodeType, FrameType, logging.Logger, torch.Tensor)
_MOST_VISITED = 10_000  # objects behind one reference; a data set may hang on it


def whole_copy(root: T, memo: Memo, copy_tensor: Callable[[torch.Tensor], Any]) -> T:
    """`memo` is that of `copy.deepcopy`. `copy_tensor` gets those that only a function holds."""
    copied = copy.deepcopy(root, memo)
    _Repointer(memo, copy_tensor).run()
    return copied


class _Repointer:
    def __init__(self, memo: Memo, copy_tensor: Callable[[torch.Tensor], Any]) -> None:
        self._memo, self._copy_tensor = memo, copy_tensor
        self._originals: list[Any] = memo.setdefault(id(memo), [])  # deepcopy adds to it
        self._functions: dict[int, FunctionType] = {}
        self._classes: dict[type, type] = {}

    def run(self) -> None:
        done = 0
        while done < len(self._originals):
            originals, done = self._originals[done:], len(self._originals)
            held = (v for v in gc.get_referents(*originals) if type(v) in _NOT_COPIED and v != ())
            heirs = {id(v): new for v in held if (new := self._of(v, is_held=True)) is not v}
            for original in originals:
                copied = self._memo[id(original)]
                if heirs:
                    self._replace_in(copied, heirs)
                if (kind := self._class(type(copied))) is not type(copied):
                    object.__setattr__(copied, "__class__", kind)  # it may be a frozen dataclass

    def _replace_in(self, copied: Any, heirs: Memo) -> None:
        def heir(value: Any) -> Any:
            if type(value) is MethodType:  # deepcopy has bound it to the copy already
                function = self._functions.get(id(value.__func__), value.__func__)
                return value if function is value.__func__ else MethodType(function, value.__self__)
            if type(value) is tuple and id(value) not in heirs:
                items = tuple(map(heir, value))
                return value if all(a is b for a, b in zip(items, value, strict=True)) else items
            return heirs.get(id(value), value)

        if isinstance(copied, partial):
            state = heir(copied.func), heir(copied.args), copied.keywords, vars(copied)
            copied.__setstate__(state)  # type: ignore[attr-defined]
        table: Any
        for table in (copied, getattr(copied, "__dict__", None)):
            is_list = isinstance(table, list | deque)
            items = (
                enumerate(table) if is_list else table.items() if isinstance(table, dict) else ()
            )
            for key, value in [*items]:
                if (new := heir(value)) is not value:
                    table[key] = new

    def _of(self, value: Any, is_held: bool) -> Any:
        """What stands for `value` in the copy. The state of a function that the model `is_held`
        by is the model's own; any other keeps all that is not a part of the model."""
        if id(value) in self._memo and not isinstance(value, tuple | MethodType):
            return self._memo[id(value)]
        if isinstance(value, FunctionType):
            return self._function(value, is_held)
        if isinstance(value, MethodType):
            function, owner = (self._of(v, is_held) for v in (value.__func__, value.__self__))
            is_same = function is value.__func__ and owner is value.__self__
            return value if is_same else MethodType(function, owner)
        if isinstance(value, _BOUND_IN_C):
            owner = self._of(value.__self__, is_held)
            return value if owner is value.__self__ else getattr(owner, value.__name__)
        if type(value) is weakref.ref:
            return weakref.ref(self._memo[id(value())]) if id(value()) in self._memo else value
        if type(value) is tuple:
            items = tuple(self._of(item, is_held) for item in value)
            return value if all(a is b for a, b in zip(items, value, strict=True)) else items
        return self._data(value, is_held)

    def _data(self, value: Any, is_held: bool) -> Any:
        behind = [*_behind(value)]
        is_state = is_held and (
            isinstance(value, list | dict | set | deque)
            or any(isinstance(part, nn.Module | torch.Tensor) for part in behind)
        )
        if not (is_state or any(id(part) in self._memo for part in behind)):
            return value
        for tensor in (part for part in behind if isinstance(part, torch.Tensor)):
            self._memo.setdefault(id(tensor), self._copy_tensor(tensor))
        before, count = dict(self._memo), len(self._originals)
        try:
            return copy.deepcopy(value, self._memo)
        except Exception:  # it holds a lock or a file, so the copies share it
            self._memo.clear()
            self._memo.update(before)
            del self._originals[count:]
            return value

    def _function(self, old: FunctionType, is_held: bool) -> FunctionType:
        if id(old) in self._functions:
            return self._functions[id(old)]
        file, cells = old.__code__.co_filename, old.__closure__ or ()
        has_state = is_held and not is_library_file(file) and bool(cells or old.__defaults__)
        if file.startswith(OUR_FOLDER) or not (has_state or self._leads_back(old)):
            self._functions[id(old)] = old
            return old

        empty = [cell for cell in cells if id(cell) not in self._memo]
        empty = [cell for cell in empty if has_state or self._leads_back(cell)]
        self._memo.update({id(cell): CellType() for cell in empty})
        named = {name: v for name, v in _globals_of(old).items() if self._leads_back(v)}
        scope = dict(old.__globals__) if named else old.__globals__
        closure = tuple(self._memo.get(id(cell), cell) for cell in cells)
        new = self._functions[id(old)] = FunctionType(old.__code__, scope, None, None, closure)
        for name in ("__name__", "__qualname__", "__module__", "__doc__", "__annotations__"):
            setattr(new, name, getattr(old, name))

        for cell in empty:
            with suppress(ValueError):  # a variable that was never assigned
                self._memo[id(cell)].cell_contents = self._of(cell.cell_contents, has_state)
        scope.update({name: self._of(value, is_held=False) for name, value in named.items()})
        new.__defaults__ = self._of(old.__defaults__, has_state)
        new.__kwdefaults__ = {
            k: self._of(v, has_state) for k, v in (old.__kwdefaults__ or {}).items()
        }
        vars(new).update({name: self._of(v, is_held=False) for name, v in vars(old).items()})
        return new

    def _class(self, kind: type) -> type:
        """A subclass, if a method reaches the model by another way than `self`."""
        if kind not in self._classes:
            bases = (b for b in kind.__mro__[-2::-1] if not b.__module__.startswith("torch."))
            members = {name: v for base in bases for name, v in vars(base).items()}
            methods = {
                name: new
                for name, old in members.items()
                if isinstance(old, FunctionType) and id(old) == id(getattr(kind, name, None))
                if not is_library_file(old.__code__.co_filename)
                if (new := self._function(old, is_held=False)) is not old
            }
            names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
            self._classes[kind] = kind
            if methods:
                self._classes[kind] = type(
                    kind.__name__, (kind,), {"__slots__": ()} | names | methods
                )
        return self._classes[kind]

    def _leads_back(self, value: Any) -> bool:
        return any(id(part) in self._memo for part in _behind(value))


def _behind(value: Any) -> Iterator[Any]:
    """It and all that it refers to, nearest first."""
    waiting, seen = deque([value]), {id(value)}
    while waiting and len(seen) < _MOST_VISITED:
        yield (last := waiting.popleft())
        if isinstance(last, FunctionType):
            parts = [*(last.__closure__ or ()), last.__defaults__, last.__kwdefaults__]
            parts += [*vars(last).values(), *_globals_of(last).values()]
        elif type(last) is weakref.ref:
            parts = [last()]
        else:
            parts = [] if isinstance(last, _DEAD_ENDS) else gc.get_referents(last)
        for part in parts:
            if id(part) not in seen and (gc.is_tracked(part) or isinstance(part, dict)):
                seen.add(id(part))
                waiting.append(part)


def _globals_of(function: FunctionType) -> dict[str, Any]:
    """A library's cannot know the user's model."""
    if is_library_file(function.__code__.co_filename):
        return {}
    scope = function.__globals__
    return {name: scope[name] for name in _global_names(function.__code__) if name in scope}


@cache
def _global_names(code: CodeType) -> frozenset[str]:
    """Not all of `co_names`, which has the names of attributes too."""
    own = (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    inner = (_global_names(part) for part in code.co_consts if isinstance(part, CodeType))
    return frozenset(own).union(*inner)
