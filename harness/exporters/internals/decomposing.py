"""Having the dynamo exporter write an operator out in others, which it has no option for."""

import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from operator import getitem
from typing import Any
from unittest import mock

import torch

from harness.core.errors import UnsupportedError

Function = Callable[..., Any]
_OPERATOR = re.compile(r"\b(aten|prims)(?:\.|::)(\w+)")


def overloads_of(operator: str) -> list[Any]:
    """Of a name such as `aten.squeeze`. None that writes to an argument: those are gone by then."""
    namespace, _, name = operator.partition(".")
    packet = (
        getattr(getattr(torch.ops, namespace), name, None)
        if _OPERATOR.fullmatch(operator)
        else None
    )
    found = (getattr(packet, overload) for overload in getattr(packet, "overloads", list)())
    return [overload for overload in found if not overload._schema.is_mutable]


def decomposition_of(overload: Any) -> Function | None:
    import torch._decomp.decompositions
    import torch._refs

    return torch._decomp.decomposition_table.get(overload)


def composite_of(overload: Any) -> Function | None:
    """The kernel that PyTorch itself has written in other operators."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    try:
        has_one = torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), key)
    except RuntimeError:  # an overload that only TorchScript has
        return None
    return (lambda *args, **kwargs: overload._op_dk(key, *args, **kwargs)) if has_one else None


def reference_of(overload: Any) -> Function | None:
    """One of `torch._refs` that is not the operator's decomposition too."""
    name = overload.overloadpacket.__name__
    area, _, short = name.partition("_")
    homes = {"special": short, "linalg": short, "fft": short}
    places = [("torch._refs", name), ("torch._refs.nn.functional", name)]
    places += [(f"torch._refs.{area}", short)] if area in homes else []
    found = (getattr(import_module(home), attribute, None) for home, attribute in places)
    is_new = decomposition_of(overload) is None
    return next((function for function in found if callable(function) and is_new), None)


@contextmanager
def decomposing(ways: Mapping[Any, Function]) -> Iterator[None]:
    """A way that calls its own operator, or returns NotImplemented, gets the usual one."""
    try:
        home = import_module("torch.onnx._internal.exporter._decomp")
        usual_table = home.create_onnx_friendly_decomposition_table
    except (ImportError, AttributeError):
        raise UnsupportedError(
            "this torch's exporter cannot be given other decompositions"
        ) from None

    def table(*args: Any, **kwargs: Any) -> dict[Any, Function]:
        usual = usual_table(*args, **kwargs)
        return usual | {op: _once(way, usual.get(op)) for op, way in ways.items()}

    with mock.patch.object(home, "create_onnx_friendly_decomposition_table", table):
        yield


def _once(way: Function, usual: Function | None) -> Function:
    inside: list[None] = []

    def run(*args: Any, **kwargs: Any) -> Any:
        result = NotImplemented
        if not inside:
            inside.append(None)
            try:
                result = way(*args, **kwargs)
            finally:
                inside.clear()
        return usual(*args, **kwargs) if result is NotImplemented and usual else result

    return run


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    """What it is a view of. While the exporter decomposes, only the graph so far knows that."""
    from torch.fx.experimental import proxy_tensor

    if (mode := proxy_tensor.get_proxy_mode()) is None:
        return tensor if tensor._base is None else tensor._base
    tracer: Any = mode.tracer
    node = _viewed(tracer.tensor_tracker[tensor].proxy.node)
    base = node.meta["val"]
    proxy_tensor.track_tensor_tree(base, tracer.proxy(node), constant=None, tracer=tracer)
    return base


def _viewed(node: Any) -> Any:
    """The node whose memory this one shares."""
    maker = node.args[0] if node.target is getitem else node
    return _viewed(maker.args[0]) if getattr(maker.target, "is_view", False) else node


def lineage(node: Any) -> list[str]:
    """The operator of a program's node, and then those that it was decomposed from."""
    targets = [node.target, node.meta.get("original_aten")]
    sources = list(node.meta.get("from_node") or ())
    for source in sources:
        targets.append(getattr(source, "target", None))
        sources += getattr(source, "from_node", ())
    return operators_in(" ".join(map(str, targets)))


def operators_in(text: str) -> list[str]:
    return list(dict.fromkeys(f"{space}.{name}" for space, name in _OPERATOR.findall(text)))


def operators_at_fault(error: BaseException | None) -> tuple[list[str], set[str]]:
    """Of the node at which an export failed: the suspects, and its own operator. A view fails
    when what it views has other strides than were traced, so that comes first."""
    nodes, text = [], ""
    while error is not None:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            values = (frame.f_locals.get(name) for name in ("node", "n"))
            nodes += [value for value in values if isinstance(value, torch.fx.Node)]
        text, error = str(error), error.__cause__
    last = [node for node in nodes if node.op == "call_function"][-1:]
    own = [*(name for node in last for name in lineage(node)), *operators_in(text)[:1]]
    viewed = (name for node in last for name in lineage(_viewed(node)))
    return list(dict.fromkeys([*viewed, *own])), set(own[:1])


def untranslated(error: BaseException | None) -> list[str]:
    """Each operator of a failed export that has no translation. Its error names only the first."""
    while error is not None:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            node, registry = (frame.f_locals.get(name) for name in ("node", "registry"))
            if isinstance(node, torch.fx.Node) and hasattr(registry, "is_registered"):
                targets = (n.target for n in node.graph.nodes if n.op == "call_function")
                lacking = (t for t in targets if not registry.is_registered(t))  # type: ignore[union-attr]
                return [
                    *dict.fromkeys(
                        str(t.overloadpacket) for t in lacking if hasattr(t, "overloadpacket")
                    )
                ]
        error = error.__cause__
    return []
