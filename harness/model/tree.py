"""Nested inputs and outputs as named leaves, in the order that the exporters flatten them."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from harness.model import compat

Branch = tuple[dict[str, Any], compat.Rebuild]
_CACHES = "transformers.cache_utils"


def branch(value: Any) -> Branch | None:
    """The named children of a container and a way to rebuild it, or None for a leaf."""
    if any(kind.__module__ == _CACHES for kind in type(value).__mro__):
        return _cache_branch(value)
    registered = compat.pytree_children(value)
    if registered is not None:
        children, rebuild = registered
        return dict(zip(_labels(value, len(children)), children, strict=True)), rebuild
    if isinstance(value, Mapping):
        labelled = dict(zip(_labels(value, len(value)), value.values(), strict=True))
        return labelled, lambda items: _with_items(value, items)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True)), lambda items: type(value)(*items)
    if isinstance(value, tuple | list):
        return {str(index): item for index, item in enumerate(value)}, type(value)
    if _is_dataclass(value):
        return attribute_branch(value, [field.name for field in dataclasses.fields(value)])
    return None


def _cache_branch(value: Any) -> Branch:
    """A cache of transformers is its layers, and a layer is the tensors that it holds."""
    if isinstance(layers := vars(value).get("layers"), list):
        _, rebuild = attribute_branch(value, ["layers"])
        return {str(n): layer for n, layer in enumerate(layers)}, lambda items: rebuild([items])
    public = ((name, item) for name, item in vars(value).items() if not name.startswith("_"))
    held = [name for name, item in public if any(torch.is_tensor(v) for _, v in leaves(item))]
    return attribute_branch(value, held)


def attribute_branch(value: Any, names: list[str]) -> Branch:
    def rebuild(items: list[Any]) -> Any:
        rebuilt = copy.copy(value)
        for name, item in zip(names, items, strict=True):
            object.__setattr__(rebuilt, name, item)  # frozen dataclasses too
        return rebuilt

    def stored(name: str) -> Any:
        try:
            return object.__getattribute__(value, name)  # past a guard, as Gemma 4's config has
        except AttributeError:
            return getattr(value, name, None)

    return {name: stored(name) for name in names}, rebuild


def join(prefix: str, label: str) -> str:
    return f"{prefix}.{label}" if prefix else label


def leaves(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    found = branch(value)
    if found is None:
        yield prefix, value
        return
    for label, child in found[0].items():
        yield from leaves(child, join(prefix, label))


def map_leaves(value: Any, function: Callable[[str, Any], Any], prefix: str = "") -> Any:
    """A copy with new containers, and `function(name, leaf)` in place of each leaf."""
    found = branch(value)
    if found is None:
        return function(prefix, value)
    children, rebuild = found
    return rebuild([map_leaves(v, function, join(prefix, k)) for k, v in children.items()])


def is_data(leaf: object) -> bool:
    """Whether a graph can carry this leaf."""
    return isinstance(leaf, torch.Tensor | bool | int | float | torch.SymInt | torch.SymFloat)


def output_leaves(result: Any) -> dict[str, Any]:
    """A tensor is `output`, a tuple's items `output.0`..., and named fields go by their names."""
    found = branch(result)
    has_names = found is not None and not any(label.isdigit() for label in found[0])
    return dict(leaves(result, "" if has_names else "output"))


def is_known_to_torch(value: Any) -> bool:
    """Whether torch can flatten every container in here without our help."""
    found = branch(value)
    if found is None:
        return True
    native = isinstance(value, tuple) or compat.pytree_children(value) is not None
    return native and all(is_known_to_torch(child) for child in found[0].values())


def _is_dataclass(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type | torch.nn.Module)


def _labels(value: Any, count: int) -> list[str]:
    names: list[str] = []
    if isinstance(value, Mapping):
        names = [str(key) for key in value]
    elif _is_dataclass(value):
        names = [f.name for f in dataclasses.fields(value) if getattr(value, f.name) is not None]
    usable = len(names) == len(set(names)) == count
    return names if usable else [str(index) for index in range(count)]


def _with_items(mapping: Any, items: list[Any]) -> Any:
    pairs = dict(zip(mapping, items, strict=True))
    if not hasattr(mapping, "__setitem__"):
        return pairs
    rebuilt = copy.copy(mapping)
    for key, item in pairs.items():
        rebuilt[key] = item
    return rebuilt
