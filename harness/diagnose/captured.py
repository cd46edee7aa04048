"""What an exporter captured of the model, run as if it were a file."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils import _pytree

from harness.core.arrays import Array
from harness.core.errors import FaultError, summarise
from harness.core.findings import Finding
from harness.core.schema import Key, Port, Schema
from harness.exporters.quiet import quiet
from harness.exporters.wrapper import Wrapper
from harness.model import compat
from harness.model.behaviour import watched
from harness.model.gpu import guarded, is_on_a_gpu
from harness.model.inputs.call import Call
from harness.model.isolation import isolated
from harness.model.tensors import as_tensor, snapshot
from harness.reference.runs import pinner_for
from harness.reference.trials import Reference
from harness.runtime.session import Outputs, Runs


class ProgramSession:
    """The dynamo exporter's program. It takes the feeds of its graph, in their order."""

    def __init__(self, program: Any) -> None:
        self.program = program
        self._placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
        self._module: Any = None

    def inputs(self, feeds: Mapping[str, Array]) -> list[Any]:
        """A value for each placeholder, weights included."""
        given, weights = iter(feeds.values()), compat.program_tensors(self.program)

        def value(node: Any, spec: Any) -> Any:
            if spec.target is not None:
                return weights[spec.target].detach()
            example = node.meta.get("val")
            if isinstance(example, torch.Tensor):
                return as_tensor(next(given), example)
            return getattr(spec.arg, "value", example)

        return list(map(value, self._placeholders, self.program.graph_signature.input_specs))

    def run(self, feeds: Mapping[str, Array]) -> Outputs:
        """Through its guards, and with its own state kept from call to call."""
        specs = self.program.graph_signature.input_specs
        flat = [v for v, spec in zip(self.inputs(feeds), specs, strict=True) if spec.target is None]
        args, kwargs = _pytree.tree_unflatten(flat, self.program.call_spec.in_spec)
        with isolated(), quiet(), compat.plain_eager(), guarded(any(map(is_on_a_gpu, flat))):
            if self._module is None:
                copied = compat.map_program_tensors(self.program, _private_copy)
                self._module = copied.module()
            try:
                result = self._module(*args, **kwargs)
            except Exception as error:
                raise FaultError(
                    Finding("run-error", "model", summarise(error), cause="refused")
                ) from None
        return [snapshot(leaf) for leaf in _pytree.tree_leaves(result) if leaf is not None]

    def keeps(self, key: Key) -> bool:
        """Whether it returns the new value of this buffer or input."""
        changed = [spec for spec in self.program.graph_signature.output_specs if spec.target]
        if key.role == "mutated-input":
            return any(spec.kind.name == "USER_INPUT_MUTATION" for spec in changed)
        return any(f".{spec.target}".endswith(f".{key.source}") for spec in changed)


def _private_copy(value: Any) -> Any:
    is_weight = isinstance(value, torch.nn.Parameter) or not isinstance(value, torch.Tensor)
    return value if is_weight else value.clone()


class TraceSession:
    """A `torch.jit.trace` of the model, made as the TorchScript exporter makes its own."""

    def __init__(self, reference: Reference, lift: str | None) -> None:
        self._model = reference.model.copy()
        wrapper = Wrapper(self._model, reference.behaviour, lift)
        self._examples = wrapper.args
        with isolated(), quiet(), compat.without_gradients():
            self._traced = compat.as_script_module(wrapper.module, wrapper.args)
        inputs, outputs = (
            tuple(Port(f"port{index}", *key) for index, key in enumerate(keys))
            for keys in (wrapper.inputs, wrapper.outputs)
        )
        self.schema = Schema(inputs, outputs)

    def run(self, feeds: Mapping[str, Array]) -> Outputs:
        try:
            return [
                snapshot(result)
                for result in self._call(list(map(as_tensor, feeds.values(), self._examples)))
            ]
        except Exception as error:
            raise FaultError(
                Finding("run-error", "model", summarise(error), cause="refused")
            ) from None

    def keeps(self, key: Key) -> bool:
        """Whether the trace still writes to this buffer or input."""
        tensor = watched(self._model.module, self._model.call)[key]
        version = compat.version_of(tensor)
        self._call(list(self._examples))
        return compat.version_of(tensor) != version

    def _call(self, tensors: list[torch.Tensor]) -> Any:
        # The profiling executor would rewrite the trace after a few calls.
        with (
            isolated(),
            torch.no_grad(),
            torch.jit.optimized_execution(False),
            guarded(self._model.uses_a_gpu),
        ):
            return self._traced(*tensors)


class Drawing:
    """A captured model, with the noise that the eager one gets on `call`."""

    def __init__(self, session: Runs, reference: Reference, call: Call) -> None:
        self._session, self._reference, self._call = session, reference, call
        self.has_other_draws = False

    def run(self, feeds: Mapping[str, Array]) -> Outputs:
        reference, draws = self._reference, self._reference.randomness.draws
        if not draws:
            return self._session.run(feeds)
        with isolated(), pinner_for(reference.model, reference.behaviour, self._call) as pinner:
            results = self._session.run(feeds)
        self.has_other_draws |= [d.family for d in pinner.draws] != [d.family for d in draws]
        return results
