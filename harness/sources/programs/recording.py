"""From running PyTorch code, or from an exported graph, to a Program."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from harness.model import compat, tree
from harness.model.isolation import isolated
from harness.model.loading import Model
from harness.model.tensors import why_not_an_array
from harness.sources.programs.program import Program, Role, Statement, Value
from harness.sources.programs.spelling import UnspellableError, spell_call

_ASSERTIONS = "_assert", "sym_constrain"


class Size(int):
    """The size of an axis, which a tape writes down as a question and not as a number."""

    code: str


class Tape(TorchFunctionMode):
    """Writes down each outermost call that gives or changes a tensor. It takes a tensor that it
    has not seen for a weight."""

    def __init__(self) -> None:
        super().__init__()
        self.values: list[Value] = []
        self.steps: list[Statement] = []
        self._names: dict[int, tuple[str, torch.Tensor]] = {}  # which keeps each id taken
        self._numbers, self._is_paused = itertools.count(), False

    def declare(
        self,
        tensor: torch.Tensor,
        role: Role,
        code: str | None = None,
        axes: Mapping[int, str] | None = None,
    ) -> str:
        if id(tensor) not in self._names:
            with self.paused():
                if why := why_not_an_array(tensor):
                    raise UnspellableError(f"a tensor that is {why}")
                plain = tensor.detach().cpu().resolve_conj().contiguous().clone()
            name = self._name(tensor, "x" if role == "input" else "w")
            self.values.append(Value(name, role, plain, code, axes or {}))
        return self._names[id(tensor)][0]

    def size(self, tensor: torch.Tensor, axis: int) -> Size:
        size = Size(tensor.shape[axis])
        size.code = f"{self.name_of(tensor)}.size({axis})"
        return size

    def name_of(self, value: Any) -> str | None:
        if not isinstance(value, torch.Tensor):
            return value.code if isinstance(value, Size) else None
        is_parameter = isinstance(value, torch.nn.Parameter) and value.is_floating_point()
        return self.declare(value, "parameter" if is_parameter else "buffer")

    def program(self, result: Any) -> Program:
        outputs = [str(self.name_of(v)) for _, v in tree.leaves(result) if torch.is_tensor(v)]
        return Program(tuple(self.values), tuple(self.steps), tuple(dict.fromkeys(outputs)))

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_paused:
            return func(*args, **kwargs)
        tensors = [v for _, v in tree.leaves((args, kwargs)) if isinstance(v, torch.Tensor)]
        for tensor in tensors:  # before the call can change a weight
            self.name_of(tensor)
        versions = list(map(compat.version_of, tensors))
        result = func(*args, **kwargs)
        news = [v for _, v in tree.leaves(result) if torch.is_tensor(v)]
        is_a_write = versions != list(map(compat.version_of, tensors))
        if news or is_a_write:
            operator, code = spell_call(func, args, kwargs, self.name_of)
            is_known = is_a_write and all(id(tensor) in self._names for tensor in news)
            self.steps.append(Statement("" if is_known else self._target(result), code, operator))
        return result

    def _target(self, result: Any, is_inner: bool = False) -> str:
        if isinstance(result, torch.Tensor):
            return self._name(result, "v")
        if not isinstance(result, tuple | list):
            return "_"
        items = ", ".join(self._target(item, True) for item in result)
        return f"[{items}]" if is_inner or len(result) < 2 else items

    def _name(self, tensor: torch.Tensor, prefix: str) -> str:
        self._names[id(tensor)] = f"{prefix}{next(self._numbers)}", tensor
        return self._names[id(tensor)][0]


def taped(model: Model) -> Program:
    """The calls as the model's author wrote them. Sizes that it reads become numbers."""
    subject, tape = model.copy(), Tape()
    for name, tensor in subject.call.tensors().items():
        tape.declare(tensor, "input", axes=_axes_of(model, name))
    with isolated(), torch.no_grad(), tape:
        result = subject.module(*subject.call.args, **subject.call.kwargs)
    return tape.program(result)


def captured(model: Model, exported: torch.export.ExportedProgram) -> Program:
    """The calls as `torch.export` saw them, with the arithmetic on sizes."""
    tensors, inputs = compat.program_tensors(exported), iter(model.call.leaves().items())
    names: dict[Any, str] = {}
    values, steps = [], []
    nodes = [node for node in exported.graph.nodes if node.op != "output"]
    for number, (node, spec) in enumerate(
        itertools.zip_longest(nodes, exported.graph_signature.input_specs)
    ):
        if spec is None:
            names[node] = f"v{number}"
            if node.op != "call_function":
                raise UnspellableError("control flow")
            operator, code = spell_call(node.target, node.args, node.kwargs, _among(names))
            if not any(word in code for word in _ASSERTIONS):
                is_free = operator == "getitem" or not _holds_tensors(node)
                steps.append(Statement(names[node], code, None if is_free else operator))
        elif spec.target in tensors:
            names[node] = f"w{number}"
            values.append(Value(names[node], "buffer", tensors[spec.target].detach().cpu()))
        else:
            source, leaf = next(inputs)
            names[node] = f"x{number}" if torch.is_tensor(leaf) else repr(leaf)
            if torch.is_tensor(leaf):
                axes = _axes_of(model, source)
                values.append(Value(names[node], "input", leaf.detach().cpu(), axes=axes))
    results = [*exported.graph.nodes][-1].all_input_nodes
    outputs = tuple(names[node] for node in results if _holds_tensors(node))
    return Program(tuple(values), tuple(steps), outputs)


def _among(names: Mapping[Any, str]) -> Any:
    return lambda value: names[value] if isinstance(value, torch.fx.Node) else None


def _holds_tensors(node: torch.fx.Node) -> bool:
    return any(torch.is_tensor(leaf) for _, leaf in tree.leaves(node.meta.get("val")))


def _axes_of(model: Model, name: str) -> dict[int, str]:
    return {a.index: f"{a.symbol}_{a.step}_{a.offset}" for a in model.axes if a.input == name}
