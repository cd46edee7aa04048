"""A module with flat tensor inputs and outputs around the model.

It serves signatures that an exporter cannot take, and it is how `lift` works: state comes in as
inputs, and its new value goes out before the user's outputs.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import onnx_ir as ir
import torch
from torch import nn

from harness.artifact import graphs
from harness.artifact.graphs import CHILD
from harness.core.schema import Key
from harness.core.wording import claim
from harness.exporters.exporter import Draft
from harness.exporters.hidden_writes import VisibleWrites
from harness.model import compat, tree
from harness.model.behaviour import Behaviour, watched
from harness.model.inputs.axes import specs_by_input
from harness.model.loading import Model
from harness.model.slots import swapped


class Wrapper:
    """`module(*args)` is what to export, with the placeholder port names; then call `finish`."""

    def __init__(
        self, model: Model, behaviour: Behaviour, lift: str | None, weights_as_inputs: bool = False
    ) -> None:
        self._model = model
        self._notes = (
            [] if lift else ["exported through a wrapper that flattens inputs and outputs"]
        )
        self._returned = list(behaviour.written) if lift else []
        self.outputs = [*self._returned, *(Key("user", name) for name in behaviour.outputs)]

        examples: dict[Key, torch.Tensor] = {}
        for weight in model.weights:
            state = Key("state", weight.name)
            if state in self._returned:
                examples[state] = weight.tensor.detach()
            elif (lift == "all" or weights_as_inputs) and (
                weight.kind != "attribute" or state in behaviour.read
            ):
                examples[Key("weight", weight.name)] = weight.tensor.detach()
        examples |= {Key("user", name): tensor for name, tensor in model.call.tensors().items()}

        specs = {Key("user", name): spec for name, spec in specs_by_input(model.axes).items()}
        axis_names: dict[tuple[int, ...], str] = {}  # axes that grow in step are one axis
        for changed in self._returned:
            key, shape = _input_of(changed), list(examples[_input_of(changed)].shape)
            for axis, sizes in behaviour.growing.get(changed, {}).items():
                name = axis_names.setdefault(
                    tuple(sizes), f"{key.source.replace('.', '_')}_size{axis}"
                )
                specs[key] = {axis: name} | specs.get(key, {})
                shape[axis] = max(sizes[0], 2)  # an exporter takes sizes 0 and 1 to be special
                examples[key] = examples[key].new_zeros(shape)

        self.inputs = list(examples)
        self.args = tuple(examples.values())
        self.specs = [specs.get(key) for key in examples]
        self.input_names = [f"parity_input_{index}" for index in range(len(self.inputs))]
        self.output_names = [f"parity_output_{index}" for index in range(len(self.outputs))]
        self.module = _flat_module(model, self.inputs, self._returned, self._notes)

    def finish(self, graph: ir.Model) -> Draft:
        """Give the ports their real names, and take the wrapper's prefix off the weights."""
        model, draft = self._model, Draft(graph, notes=list(self._notes))
        given_outputs = dict(
            zip(self.outputs[len(self._returned) :], model.case.output_names or (), strict=False)
        )
        taken = {*model.input_names.values(), *given_outputs.values()}
        names: dict[ir.Value, str] = {}

        keys = dict(zip(self.input_names, self.inputs, strict=True))
        for value in graph.graph.inputs:
            if key := keys.get(str(value.name)):
                is_user = key.role == "user"
                name = model.input_names[key.source] if is_user else claim(key.source, taken)
                names[value], draft.inputs[name] = name, key
        weights = [model.weights_by_name[k.source] for k in self.inputs if k.role != "user"]
        lifted = {slot for weight in weights for slot in weight.slots}
        for subgraph in graph.graphs():
            for name, value in list(subgraph.initializers.items()):
                own_name = name.removeprefix(f"{CHILD}.")
                if own_name in lifted and not value.uses():  # an input has taken its place
                    del subgraph.initializers[name]
                elif own_name != name:
                    names[value] = claim(own_name, taken)
        keys = dict(zip(self.output_names, self.outputs, strict=True))
        for value in graph.graph.outputs:
            if key := keys.get(str(value.name)):
                usual = key.source.replace(".", "_") if key.role == "user" else f"{key.source}_out"
                name = given_outputs.get(key) or claim(usual, taken)
                names[value], draft.outputs[name] = name, key
        graphs.rename(graph, names)
        return draft


def _input_of(changed: Key) -> Key:
    return Key("user", changed.source) if changed.role == "mutated-input" else changed


def _flat_module(
    model: Model, inputs: Sequence[Key], returned: Sequence[Key], notes: list[str]
) -> nn.Module:
    root, overwritten = model.module, {_input_of(key) for key in returned}
    slots = {weight.name: weight.slots for weight in model.weights}

    class Flat(nn.Module):
        def run(self, *tensors: torch.Tensor) -> tuple[Any, ...]:
            clones: dict[int, torch.Tensor] = {}
            user, lifted = {}, {}
            for key, tensor in zip(inputs, tensors, strict=True):
                if key in overwritten:  # the model writes to a clone, which becomes an output
                    tensor = clones.setdefault(id(tensor), tensor.clone())
                if key.role == "user":
                    user[key.source] = tensor
                else:
                    lifted.update(dict.fromkeys(slots[key.source], tensor))
            call = model.call.with_leaves(user)
            own = nullcontext() if compat.is_script_module(root) else swapped(root, lifted)
            with own, VisibleWrites(notes) if returned else nullcontext():
                result = getattr(self, CHILD)(*call.args, **call.kwargs)
                after = watched(root, call) if returned else {}
            outputs = [leaf for leaf in tree.output_leaves(result).values() if tree.is_data(leaf)]
            return _distinct([*(after[key] for key in returned), *outputs], tensors)

    # A name for each input: torch 2.9 cannot compile a guard that relates two items of `*args`.
    listed = ", ".join(f"input_{index}" for index in range(len(inputs)))
    Flat.forward = eval(f"lambda self, {listed}: self.run({listed})")
    flat = Flat()
    flat.add_module(CHILD, root)
    flat.training = root.training
    return flat


def _distinct(outputs: Sequence[Any], inputs: Sequence[torch.Tensor]) -> tuple[Any, ...]:
    """Each output needs a value of its own to carry its name."""
    seen = {id(tensor) for tensor in inputs}
    distinct = []
    for output in outputs:
        if isinstance(output, bool | int | float):
            output = torch.tensor(output)
        elif isinstance(output, torch.Tensor) and id(output) in seen:
            output = output.clone()
        seen.add(id(output))
        distinct.append(output)
    return tuple(distinct)
