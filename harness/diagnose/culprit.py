"""A node that is to blame, and where in the model it comes from."""

import ast
import os
import re
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import onnx_ir as ir
import torch

from harness.artifact.graphs import FX_NOTE, unwrapped
from harness.artifact.scopes import scope_of
from harness.core.findings import Point
from harness.core.stacks import OUR_FOLDER, Frame, frames_in
from harness.core.wording import LIBRARY, short_path
from harness.verdict.expected import Expected

NOT_THE_USERS = (
    f"{Path(torch.__file__).parent}{os.sep}",
    OUR_FOLDER,
    "<eval",
    "<string>",
)
_NEIGHBOURS = 8


@dataclass(frozen=True)
class Origin:
    """If `is_eager`, the operator is what PyTorch ran there, and the node may stand for another."""

    operator: str | None = None
    module: str | None = None
    source: str | None = None
    function: str | None = None
    is_eager: bool = False


@dataclass(frozen=True)
class Culprit:
    """`value` is the node's wrong output, and `expected` what it should be from the inputs that
    the node had. `sound` names values that are right. If the `span` has several nodes, the
    fault is in one of those, and `node` is only the last."""

    node: ir.Node | None
    origin: Origin = Origin()
    value: str | None = None
    expected: Expected | None = None
    sound: Collection[str] = ()
    trail: list[Point] = field(default_factory=list)
    span: Sequence[ir.Node] = ()

    @property
    def is_one_node(self) -> bool:
        return self.node is not None and len(self.span) < 2


def users_frame(frames: Iterable[Frame]) -> Frame | None:
    """The innermost frame of the user's own; or else of a library, or of a bare torch layer."""
    inwards = list(frames)[::-1]
    outside = [frame for frame in inwards if not frame[0].startswith(NOT_THE_USERS)]
    own = (frame for frame in outside if not LIBRARY.search(frame[0]))
    layers = (f for f in inwards if f[0].startswith(NOT_THE_USERS[0]) and f[2] == "forward")
    return next(chain(own, outside, layers), None)


def origin_at(frame: Frame | None, operator: str | None, module: str | None) -> Origin:
    source, function = (f"{frame[0]}:{frame[1]}", frame[2]) if frame else (None, None)
    return Origin(operator, module, source, function)


def origin_in_text(stack: str, operator: str | None = None, module: str | None = None) -> Origin:
    return origin_at(users_frame(frames_in(stack)), operator, module)


def origin_of(node: ir.Node, modules: Collection[str]) -> Origin:
    """From the dynamo exporter's notes on this node or one beside it, or from a scope name."""
    waiting = deque([node])
    for _ in range(_NEIGHBOURS):
        if not waiting:
            break
        near = waiting.popleft()
        if FX_NOTE in near.metadata_props:
            return _from_notes(near.metadata_props)
        waiting.extend((*near.predecessors(), *near.successors()))
    return Origin(module=scope_of(node, modules))


def named_in(message: str, nodes: Iterable[ir.Node]) -> ir.Node | None:
    """The node that an error message speaks of. A fused node's name starts with a part's."""
    named = (
        node
        for node in nodes
        if node.name and re.search(rf"['( ]{re.escape(node.name)}(['):/ ]|$)", message)
    )
    return max(named, key=lambda node: len(str(node.name)), default=None)


def _from_notes(notes: dict[str, str]) -> Origin:
    target = re.search(r"target=(?:torch\.ops\.)?([\w.]+)", notes[FX_NOTE])
    try:
        module = unwrapped(ast.literal_eval(notes["pkg.torch.onnx.name_scopes"])[-2])
    except (KeyError, ValueError, SyntaxError, IndexError):
        module = None
    stack = notes.get("pkg.torch.onnx.stack_trace", "")
    return origin_in_text(stack, target[1] if target else None, module)


def describe_node(culprit: Culprit) -> str:
    node, operator = culprit.node, culprit.origin.operator
    if node is None:
        return f"none yet, for {operator}" if operator else ""
    how = "where PyTorch runs" if culprit.origin.is_eager else "from"
    first, last = (f'{end.op_type} "{end.name}"' for end in ([*culprit.span, node][0], node))
    where = (
        last if culprit.is_one_node else f"one of a span of {len(culprit.span)}, {first} to {last}"
    )
    return where + (f", {how} {operator}" if operator else "")


def describe_source(origin: Origin) -> str:
    place = origin.source and f"{short_path(origin.source)} in {origin.function}"
    return ", ".join(filter(None, (place, origin.module and f"module {origin.module}")))
