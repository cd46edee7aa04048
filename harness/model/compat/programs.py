"""ExportedPrograms and their dynamic axes."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.jit._trace import trace  # torch 2.16 has no public name for it
from torch.utils import _pytree

from harness.core.errors import UnsupportedError, summarise


def script_to_program(module: Any, args: tuple[Any, ...]) -> ExportedProgram:
    try:
        from torch._export.converter import TS2EPConverter

        return TS2EPConverter(module, args, {}).convert()
    except Exception as error:
        raise UnsupportedError(
            "the dynamo exporter takes no ScriptModule, and torch cannot convert this one "
            f'({summarise(error)[:150]}); use exporter="torchscript"'
        ) from error


def script_returns_dict(module: Any) -> bool:
    return any("Dict[" in str(result.type) for result in module.forward.schema.returns)


def as_script_module(module: nn.Module, args: tuple[Any, ...]) -> Any:
    """The branches of the ScriptModules that it calls stay branches."""
    return trace(module, args, check_trace=False, strict=False)


def program_input_sizes(program: ExportedProgram) -> list[dict[int, Any]]:
    """For each flat user input, the sympy expression of each of its dynamic axes."""
    nodes = [node for node in program.graph.nodes if node.op == "placeholder"]
    return [
        {
            axis: size.node.expr
            for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ()))
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
        }
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True)
        if spec.kind.name == "USER_INPUT"
    ]


def program_keywords(program: ExportedProgram) -> list[str]:
    spec: Any = program.call_spec.in_spec
    return list(_pytree.tree_unflatten([None] * spec.num_leaves, spec)[1])


def dim_hint(dim: Any) -> str | None:
    """'AUTO', 'DYNAMIC' or 'STATIC' for a hint, None for a named Dim."""
    return None if hasattr(dim, "__name__") else str(getattr(dim, "type", dim).name)


def is_dim(value: object) -> bool:
    """A `torch.export.Dim`, or a hint such as `Dim.DYNAMIC`."""
    kind = type(value)
    return kind.__module__.startswith("torch.export") and "Dim" in kind.__name__


def has_symbols(number: object) -> bool:
    """A symbolic number may have come down to a constant."""
    is_symbolic = isinstance(number, torch.SymInt | torch.SymBool)
    return is_symbolic and bool(number.node.expr.free_symbols)  # type: ignore[attr-defined]


@functools.cache  # one name must give one object
def dim_called(name: str) -> Any:
    """What `torch.export` takes for an axis that the user gave only a name."""
    hint = getattr(torch.export.Dim, "DYNAMIC", None)
    return hint or torch.export.Dim("".join(c if c.isalnum() else "_" for c in name), max=2**31)


def program_tensors(program: ExportedProgram) -> dict[str, Any]:
    return {**program.state_dict, **getattr(program, _constants_field(program))}


def program_inputs(program: ExportedProgram) -> list[str | None]:
    """Each tensor that the program's graph takes: a weight's name, or None for a user input."""
    specs = program.graph_signature.input_specs
    return [spec.target for spec in specs if type(spec.arg).__name__ == "TensorArgument"]


def map_program_tensors(program: ExportedProgram, convert: Callable[[Any], Any]) -> ExportedProgram:
    converted = copy.copy(program)
    for field in ("_state_dict", _constants_field(program)):
        setattr(converted, field, {k: convert(v) for k, v in getattr(program, field).items()})
    return converted


def program_module(program: ExportedProgram) -> nn.Module:
    """The first `module()` turns `a.b` into `a_b`, which loses names and can mix up weights."""
    return program.module() if hasattr(program, "constants") else _Unlifted(program)


def capture_flat(
    module: nn.Module, args: Sequence[torch.Tensor], specs: Sequence[Mapping[int, Any] | None]
) -> ExportedProgram:
    """Capture a function of tensors by running it, where `torch.export` could only read it."""
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental import symbolic_shapes as shapes
    from torch.fx.experimental.proxy_tensor import make_fx

    def symbolic(tensor: torch.Tensor, spec: Mapping[int, Any] | None) -> torch.Tensor:
        kinds = [shapes.DimDynamic.STATIC] * tensor.dim()
        for axis in spec or ():
            kinds[axis] = shapes.DimDynamic.DYNAMIC
        return mode.from_tensor(tensor, symbolic_context=shapes.StatelessSymbolicContext(kinds))

    # Only shapes are traced, and untouched empty tensors take no memory.
    blanks = {id(arg): torch.empty(arg.shape, dtype=arg.dtype, device=arg.device) for arg in args}
    examples = tuple(blanks[id(arg)] for arg in args)
    mode = FakeTensorMode(shape_env=shapes.ShapeEnv(), allow_non_fake_inputs=True)
    fakes = list(map(symbolic, examples, specs))
    with mode:
        graph = make_fx(lambda *tensors: module(*tensors))(*fakes)
    return torch.export.export(graph, examples, dynamic_shapes=tuple(specs) if any(specs) else None)


def _constants_field(program: ExportedProgram) -> str:
    return "_constants" if hasattr(program, "constants") else "_tensor_constants"


class _Unlifted(nn.Module):
    """Runs a program's graph on weights that it keeps under their own names."""

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__()
        tensors, signature = program_tensors(program), program.graph_signature
        for spec in signature.input_specs:
            if spec.target is not None:
                self._keep(spec.target, tensors[spec.target], spec.kind.name)

        def run(root: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            given = _pytree.tree_leaves((args, kwargs))
            user: Iterator[Any] = iter(given)
            inputs = [
                next(user) if spec.target is None else attrgetter(spec.target)(root)
                for spec in signature.input_specs
            ]
            program._check_input_constraints(*inputs)
            changeable = {
                spec.target or spec.arg.name: value
                for spec, value in zip(signature.input_specs, inputs, strict=True)
            }
            results, outputs = program.graph_module(*inputs), []
            for spec, result in zip(signature.output_specs, results, strict=True):
                if spec.target is None:
                    outputs.append(result)
                else:
                    changeable[spec.target].copy_(result)
            return _pytree.tree_unflatten(outputs, program.call_spec.out_spec)

        self._run = run  # a function, so that copies of this module share the graph

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(self, args, kwargs)

    def _keep(self, name: str, tensor: torch.Tensor, kind: str) -> None:
        *path, leaf = name.split(".")
        owner: nn.Module = self
        for part in path:
            if part not in owner._modules:
                owner.add_module(part, nn.Module())
            owner = owner.get_submodule(part)
        if kind == "BUFFER":
            owner.register_buffer(leaf, tensor)
        else:
            setattr(owner, leaf, tensor)
