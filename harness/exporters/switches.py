"""A library's own settings that choose other code for the same function."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import nn

from harness.core.errors import unknown
from harness.core.recipe import Remedy

# Of transformers: by the setting, the way that exports, and the method that sets it.
_SWITCHES = {
    "experts_implementation": ("batched_mm", "set_experts_implementation"),
    "attn_implementation": ("eager", "set_attn_implementation"),
}


def switches_of(model: nn.Module) -> Iterator[Remedy]:
    """Those that would change something."""
    for name, (way, _) in _SWITCHES.items():
        configs = (part.config for part in _owners(model, name))
        if any(getattr(config, f"_{name}", way) != way for config in configs):
            yield Remedy("switch", name, way)


def avoids(switch: Remedy, operator: str) -> bool:
    return switch.target == "experts_implementation" and "grouped_mm" in operator


def set_switches(copy: nn.Module, remedies: Sequence[Remedy]) -> None:
    for remedy in remedies:
        if _SWITCHES.get(remedy.target, "?")[0] != remedy.way:  # another may name code to download
            known = [f"{name}={way}" for name, (way, _) in _SWITCHES.items()]
            raise unknown("switch in the recipe", f"{remedy.target}={remedy.way}", known)
        for part in _owners(copy, remedy.target):
            getattr(part, _SWITCHES[remedy.target][1])(remedy.way)


def _owners(model: nn.Module, name: str) -> list[Any]:
    parts: list[Any] = [part for part in model.modules() if hasattr(part, _SWITCHES[name][1])]
    return [part for part in parts if getattr(part, f"_can_set_{name}", bool)()]
