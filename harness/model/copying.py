"""Copies of a model and its inputs in which tensors share memory as the originals do."""

import copy
from collections.abc import Callable, Iterable
from contextlib import suppress
from operator import is_
from typing import Any

import torch
from torch import nn

from harness.core.errors import UsageError, summarise
from harness.model import compat
from harness.model.closures import whole_copy
from harness.model.inputs.call import Call
from harness.model.slots import is_dense, memory_id, slots, tensor_slots
from harness.model.spill import SpillFile
from harness.model.tensors import quick_copy, view_as_array

Convert = Callable[[torch.Tensor], torch.Tensor]
Storages = dict[tuple[Any, ...], torch.Tensor]
Stamp = list[tuple[dict[str, Any], list[Any], list[int]]]

_SHELVED_BYTES, _WORTH_A_SHELF = 2**16, 2**25  # of one weight, and of all


class Copier:
    """Copies each storage once, through `convert`, and rebuilds every view on the copy.

    `copy.deepcopy` alone would untie two Parameters on one storage, and refuse a tensor that
    was computed from a Parameter.
    """

    def __init__(self, convert: Convert | None = None, copied: Storages | None = None) -> None:
        self._convert, self._storages = convert, copied or {}
        self._memo: dict[int, Any] = {}
        self._originals: list[torch.Tensor] = []  # alive, so that their ids stay theirs

    def leaf(self, value: Any) -> Any:
        if not is_dense(value):
            return copy.deepcopy(value, self._memo) if isinstance(value, torch.Tensor) else value
        if id(value) not in self._memo:
            self._originals.append(value)
            self._memo[id(value)] = self._tensor(value)
        return self._memo[id(value)]

    def call(self, call: Call) -> Call:
        return call.map(lambda _, leaf: self.leaf(leaf))

    def module(self, module: nn.Module) -> nn.Module:
        if compat.is_script_module(module):
            return self._script_module(module)
        for tensor in tensor_slots(module).values():
            self.leaf(tensor)
        try:
            return whole_copy(module, dict(self._memo), self.leaf)
        except Exception:
            self._share_what_cannot_be_copied(module)
        try:
            return whole_copy(module, dict(self._memo), self.leaf)
        except Exception as error:
            raise UsageError(
                f"The model cannot be copied, and the original is never run: {summarise(error)}"
            ) from error

    def _tensor(self, original: torch.Tensor) -> torch.Tensor:
        key = memory_id(original)
        if key not in self._storages:
            plain: Convert = quick_copy if isinstance(original, nn.Parameter) else torch.clone
            convert = self._convert or plain
            self._storages[key] = convert(_whole_storage(original))
        view = self._storages[key].as_strided(
            original.shape, original.stride(), original.storage_offset()
        )
        if not isinstance(original, nn.Parameter):
            return view.detach()
        parameter = nn.Parameter(view.detach(), original.requires_grad)
        if not compat.is_fake(original):
            vars(parameter).update(vars(original))
        return parameter

    def _script_module(self, module: nn.Module) -> nn.Module:
        with torch.no_grad():
            copied = copy.deepcopy(module)
        originals = tensor_slots(module)
        for name, tensor in tensor_slots(copied).items():
            tensor.data = self.leaf(originals[name]).data
            tensor.requires_grad_(originals[name].requires_grad)
        return copied

    def _share_what_cannot_be_copied(self, module: nn.Module) -> None:
        """A lock or an open file holds no weights, so the copies can share it."""
        for slot in slots(module):
            if not isinstance(slot.value, torch.Tensor | nn.Module) and not callable(slot.value):
                try:
                    copy.deepcopy(slot.value, dict(self._memo))
                except Exception:
                    self._memo[id(slot.value)] = slot.value


class SpilledWeights:
    """A large model's weights, written to a file once so that each later copy costs nothing."""

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        self._originals = {
            memory_id(tensor): tensor
            for tensor in tensors
            if type(tensor) is nn.Parameter and is_dense(tensor) and not compat.is_fake(tensor)
            if tensor.is_cpu and tensor.is_floating_point() and tensor.nbytes >= _SHELVED_BYTES
        }
        self._shelf = None
        if sum(tensor.nbytes for tensor in self._originals.values()) >= _WORTH_A_SHELF:
            storages = (_whole_storage(t).view(torch.uint8) for t in self._originals.values())
            with suppress(OSError):  # the copies then stay in memory
                self._shelf = SpillFile(map(view_as_array, storages))

    def copier(self, convert: Convert | None) -> Copier:
        """Only the tensors that are not in the file go through `convert`."""
        pairs = zip(self._originals, self._shelf.copies(), strict=True) if self._shelf else ()
        return Copier(convert, {key: torch.from_numpy(array).view(key[1]) for key, array in pairs})


def _whole_storage(tensor: torch.Tensor) -> torch.Tensor:
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.detach().as_strided((count,), (1,), 0)


def faking_copier(mode: Any) -> Copier:
    def to_fake(storage: torch.Tensor) -> torch.Tensor:
        device = "cpu" if storage.is_meta else storage.device  # no runtime has a meta device
        with mode:
            return torch.empty(storage.shape, dtype=storage.dtype, device=device)

    return Copier(to_fake)


def stamp_of(root: nn.Module) -> Stamp:
    """What each module holds, and how often each tensor of it has been written to."""
    tables = (t for m in root.modules() for t in (m._parameters, m._buffers, vars(m)))
    return [
        (table, [*table.values()], _versions(table)) for table in tables if isinstance(table, dict)
    ]


def _versions(table: dict[str, Any]) -> list[int]:
    return [compat.version_of(value) for value in table.values() if isinstance(value, torch.Tensor)]


def is_unchanged(stamp: Stamp) -> bool:
    return all(
        len(table) == len(held)
        and all(map(is_, table.values(), held))
        and _versions(table) == versions
        for table, held, versions in stamp
    )
