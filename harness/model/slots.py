"""Every place where a model keeps a value: parameters, buffers and plain attributes."""

import logging
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn

from harness.model import compat, tree

Kind = Literal["parameter", "buffer", "non-persistent buffer", "attribute"]

_MODULE_INTERNALS = frozenset(vars(nn.Module()))
_OPAQUE = (nn.Module, torch.Tensor, type, types.ModuleType, logging.Logger, torch.fx.Graph)
_MAX_DEPTH = 4  # a tensor buried deeper in an attribute is treated as a constant of the graph


@dataclass(frozen=True)
class Slot:
    name: str
    kind: Kind
    value: Any


@dataclass(frozen=True, eq=False)
class Weight:
    """One tensor with all its names. `slots` also has private references that are no names."""

    names: tuple[str, ...]
    slots: tuple[str, ...]
    kind: Kind
    tensor: torch.Tensor

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def bytes(self) -> int:
        return self.tensor.numel() * self.tensor.element_size()

    @property
    def in_state_dict(self) -> bool:
        return self.kind in ("parameter", "buffer")


def slots(root: nn.Module) -> Iterator[Slot]:
    for prefix, module in root.named_modules(remove_duplicate=False):
        for name, value in module._parameters.items():
            yield Slot(tree.join(prefix, name), "parameter", value)
        for name, value in module._buffers.items():
            saved = name not in module._non_persistent_buffers_set
            yield Slot(
                tree.join(prefix, name), "buffer" if saved else "non-persistent buffer", value
            )
        for name, value in _attributes(module).items():
            for path, leaf in _walk(value, tree.join(prefix, name), _MAX_DEPTH):
                yield Slot(path, "attribute", leaf)


def tensor_slots(root: nn.Module) -> dict[str, torch.Tensor]:
    return {slot.name: slot.value for slot in slots(root) if is_dense(slot.value)}


def is_dense(value: object) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    plain = type(value) is torch.Tensor or isinstance(value, nn.Parameter) or compat.is_fake(value)
    return plain and value.layout == torch.strided and not value.is_quantized


def memory_id(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Equal for tensors that read one storage in one way. A conjugate view has other values."""
    return compat.storage_id(tensor), tensor.dtype, tensor.is_conj(), tensor.is_neg()


def view_id(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Equal for tensors that are the same elements in the same arrangement."""
    return (*memory_id(tensor), tensor.storage_offset(), tuple(tensor.shape), tensor.stride())


def list_weights(root: nn.Module) -> list[Weight]:
    groups: dict[tuple[Any, ...], list[Slot]] = {}
    for slot in slots(root):
        if is_dense(slot.value):
            groups.setdefault(view_id(slot.value), []).append(slot)
    weights = []
    for group in groups.values():
        # An LSTM also keeps its parameters in a list. That is not a tie.
        named = [slot for slot in group if slot.kind != "attribute"] or group
        names, everywhere = tuple(s.name for s in named), tuple(s.name for s in group)
        weights.append(Weight(names, everywhere, named[0].kind, named[0].value))
    return weights


@contextmanager
def swapped(root: nn.Module, values: Mapping[str, torch.Tensor]) -> Iterator[None]:
    """Put `values` in the named slots, and afterwards undo that and whatever `forward` assigned."""
    saved: list[tuple[dict[str, Any], dict[str, Any]]] = [
        (table, dict(table))
        for module in root.modules()
        for table in (module._parameters, module._buffers, vars(module))
    ]
    try:
        for prefix, module in root.named_modules(remove_duplicate=False):
            table: dict[str, Any]
            for table in (module._parameters, module._buffers):
                for name, value in table.items():
                    table[name] = values.get(tree.join(prefix, name), value)
            for name, value in _attributes(module).items():
                vars(module)[name] = _substitute(value, tree.join(prefix, name), values, _MAX_DEPTH)
        yield
    finally:
        for table, contents in saved:
            table.clear()
            table.update(contents)


def _attributes(module: nn.Module) -> dict[str, Any]:
    if compat.is_script_module(module):
        return {}
    skipped = _MODULE_INTERNALS
    if isinstance(module, torch.fx.GraphModule):
        skipped |= {"meta", "shape_env"}  # full of the fake tensors that traced it
    return {name: value for name, value in vars(module).items() if name not in skipped}


def _branch(value: Any, depth: int) -> tree.Branch | None:
    if depth == 0 or isinstance(value, _OPAQUE) or callable(value):
        return None
    found = tree.branch(value)
    if found is None and isinstance(getattr(value, "__dict__", None), dict):
        return tree.attribute_branch(value, list(vars(value)))
    return found


def _walk(value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    found = _branch(value, depth)
    if found is None:
        yield name, value
        return
    for label, child in found[0].items():
        yield from _walk(child, tree.join(name, label), depth - 1)


def _substitute(value: Any, name: str, values: Mapping[str, torch.Tensor], depth: int) -> Any:
    found = _branch(value, depth)
    if found is None:
        return values.get(name, value)
    children, rebuild = found
    items = [_substitute(v, tree.join(name, k), values, depth - 1) for k, v in children.items()]
    untouched = all(new is old for new, old in zip(items, children.values(), strict=True))
    return value if untouched else rebuild(items)
