"""Which PyTorch module made a node, as far as its exporter noted it."""

import re
from collections.abc import Collection

import onnx_ir as ir

from harness.artifact.graphs import unwrapped


def module_above(weight: str, levels: int) -> str | None:
    """The root is above all, so it counts only for its own weights."""
    owner = ".".join(weight.split(".")[:-levels])
    return owner if owner or levels == 1 else None


def is_read_by(weight: str, modules: set[str], levels: int = 1) -> bool:
    return module_above(weight, levels) in modules


def modules_of(node: ir.Node) -> set[str]:
    """The paths that the innermost module may have. Empty if the node does not tell."""
    if noted := node.metadata_props.get("pkg.torch.onnx.name_scopes"):
        paths = re.findall(r"'([^']*)'", noted)[-2:-1]  # the last is the operator
    elif node.name and node.name.startswith("/"):
        parts = node.name.split("/")[1:-1]
        # TorchScript repeats a container's name in its items, and numbers a module's later calls.
        kept = [
            a for a, b in zip(parts, [*parts[1:], ""], strict=False) if not b.startswith(f"{a}.")
        ]
        paths = [".".join(kept), ".".join(re.sub(r"_\d+$", "", part) for part in kept)]
    else:
        return set()
    return set(map(unwrapped, paths))


def scope_of(node: ir.Node, modules: Collection[str]) -> str | None:
    """TorchScript calls a node in `blocks.0.norm` `/blocks/blocks.0/norm/Div`."""
    if not (node.name or "").startswith("/"):
        return None
    path: list[str] = []
    for part in str(node.name).split("/")[1:-1]:
        if path and part.startswith(f"{path[-1]}."):
            path.pop()
        path.append(part)
        if unwrapped(".".join(path)) not in modules:
            path[-1] = re.sub(r"_\d+$", "", part)  # a second call of one module
    return unwrapped(".".join(path))
