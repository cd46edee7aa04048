"""Working out which PyTorch value each graph input and output stands for."""

import re
from collections.abc import Mapping, Sequence
from itertools import combinations, islice
from typing import Any

import onnx_ir as ir
import torch

from harness.artifact import graphs
from harness.artifact.file import Record
from harness.artifact.mapping import Hints
from harness.artifact.noise.sources import has_noise
from harness.core.errors import FaultError
from harness.core.findings import Finding
from harness.core.schema import UNMATCHED, Key, Port, Schema, derived
from harness.model import compat
from harness.model.behaviour import Behaviour
from harness.model.loading import Model
from harness.model.tensors import describe_as_array

_MAX_PAIRINGS = 10_000


def bind(
    graph: ir.Model,
    model: Model,
    behaviour: Behaviour,
    known: Record,
    in_model_order: bool,
    hints: Hints | None = None,
) -> Schema:
    """Bind by the `hints` and what the export recorded, then by name, then by position.

    `in_model_order` says that the outputs come straight from an exporter, whose made-up names
    (`sum`, `mean`) may equal the model's field names by chance. Raises FaultError if a graph
    input cannot be fed.
    """
    hints, positional = hints or Hints(), set[ir.Value]()
    values = _inputs_to_feed(graph, model, hints)
    recorded = (known.inputs or _as_in_program(values, model)) | dict(hints.inputs)
    input_keys = _bind_inputs(values, model, behaviour, recorded, positional)
    inputs = tuple(map(graphs.port, values, input_keys))
    output_keys = _bind_outputs(
        graph.graph.outputs, input_keys, model, behaviour, known, in_model_order, hints, positional
    )
    outputs = tuple(map(graphs.port, graph.graph.outputs, output_keys))

    def is_carried(key: Key) -> bool:
        needs_input = key.role == "state" and key in behaviour.read
        return key in output_keys and (key in input_keys or not needs_input)

    ports = zip((*values, *graph.graph.outputs), (*inputs, *outputs), strict=True)
    guessed = tuple(port for value, port in ports if value in positional)
    return Schema(
        inputs,
        outputs,
        tuple(key for key in behaviour.written if not is_carried(key)),
        _omitted(outputs, guessed, model, behaviour, hints),
        guessed,
        has_noise(graph),
    )


def _inputs_to_feed(graph: ir.Model, model: Model, hints: Hints) -> list[ir.Value]:
    """One with a default is fed if it is the model's input. An optional one is left out if the
    model gets nothing for it."""
    given = {*model.input_names, *model.input_names.values()} - model.weights_by_name.keys()
    given |= {*hints.inputs, *(source.rpartition(".")[0] for source in given)}
    values = [v for v in graph.graph.inputs if v.name in given or not v.is_initializer()]
    spare = [v for v in values if isinstance(v.type, ir.OptionalType) and v.name not in given]
    unset = {*model.parameters, *model.call.leaves()}
    left_out = [value for value in spare if value.name in unset]
    surplus = len(values) - len(left_out) - len(model.call.tensors())
    left_out += [value for value in spare if value not in left_out][::-1][: max(surplus, 0)]
    return [value for value in values if value not in left_out]


def _omitted(
    outputs: Sequence[Port],
    guessed: Sequence[Port],
    model: Model,
    behaviour: Behaviour,
    hints: Hints,
) -> tuple[Key, ...]:
    """A file leaves outputs out on purpose if it names each that it has. One that the case lists
    in `output_names` is promised, unless the user's mapping says otherwise."""
    returned = [port for port in outputs if port.role == "user" and port.key != UNMATCHED]
    if not hints.may_omit or not returned or any(port in guessed for port in returned):
        return ()
    promised = 0 if hints.is_deliberate else len(model.case.output_names or ())
    keys = (Key("user", source) for source in behaviour.outputs[promised:])
    return tuple(key for key in keys if all(port.key != key for port in returned))


def _bind_inputs(
    values: Sequence[ir.Value],
    model: Model,
    behaviour: Behaviour,
    known: Mapping[str, Key],
    positional: set[ir.Value],
) -> list[Key]:
    def weight_key(name: str) -> Key | None:
        weight = model.weights_by_name.get(name)
        if weight is None:
            return None
        state = Key("state", weight.name)
        return state if state in behaviour.written else Key("weight", weight.name)

    by_name = {name: Key("user", source) for source, name in model.input_names.items()}
    by_path = {source: Key("user", source) for source in model.input_names}
    keys: dict[ir.Value, Key] = {}
    for value in values:
        name = str(value.name)
        recorded = known.get(name)
        key: Key | None
        if name in model.case.fitting.inputs:
            key = derived(name)
        elif recorded is None:
            key = by_name.get(name) or weight_key(name) or by_path.get(name)
        elif recorded.role == "user":
            key = recorded if recorded.source in model.input_names else None
        else:
            key = weight_key(recorded.source)
        if key is not None:
            keys[value] = key
            if key.role == "weight" and not _fits(value, model.weights_by_name[key.source].tensor):
                raise _unbound(
                    name, f"does not have the shape and dtype of the weight {key.source}"
                )
    lists = _bind_sequences([v for v in values if isinstance(v.type, ir.SequenceType)], model)
    keys |= lists
    bound = set(keys.values())
    bound |= {
        Key("user", item) for key in lists.values() for item in model.call.items_of(key.source)
    }
    rest = [value for value in values if value not in keys]
    sources = _by_position(rest, model, behaviour, bound) if rest else []
    keys |= {value: Key("user", source) for value, source in zip(rest, sources, strict=True)}
    positional.update(rest)
    return [keys[value] for value in values]


def _bind_sequences(values: Sequence[ir.Value], model: Model) -> dict[ir.Value, Key]:
    """Each stands for a whole list of tensors: the one of its name, or else the next."""
    lists = [name.removesuffix(".0") for name in model.call.tensors() if name.endswith(".0")]
    free = (name for name in lists if all(value.name != name for value in values))
    sources = {value: value.name if value.name in lists else next(free, None) for value in values}
    for value in (value for value, source in sources.items() if source is None):
        raise _unbound(str(value.name), "is a sequence, and the model takes no list for it")
    return {value: Key("user", str(source)) for value, source in sources.items()}


def _as_in_program(values: Sequence[ir.Value], model: Model) -> dict[str, Key]:
    """dynamo_export keeps all inputs of an ExportedProgram, as `arg0_1`, `arg1_1`..."""
    targets = compat.program_inputs(model.program) if model.program else []
    if not any(targets) or [v.name for v in values] != [f"arg{i}_1" for i in range(len(targets))]:
        return {}
    users = iter(model.call.tensors())
    keys = (Key("weight", target) if target else Key("user", next(users)) for target in targets)
    return {str(value.name): key for value, key in zip(values, keys, strict=True)}


def _by_position(
    values: list[ir.Value], model: Model, behaviour: Behaviour, bound: set[Key]
) -> Sequence[str]:
    """Exporters drop unused inputs and some keep numbers, so there may be a choice."""
    leaves = model.call.leaves()
    rank = {name: position for position, name in enumerate((*model.call.labels, *model.parameters))}
    free = [source for source in model.input_names if Key("user", source) not in bound]
    free.sort(key=lambda source: rank.get(source.partition(".")[0], len(rank)))
    tensors = [source for source in free if isinstance(leaves[source], torch.Tensor)]
    read = {source for source in tensors if Key("mutated-input", source) in behaviour.read}

    pairings = list(islice(combinations(free, len(values)), _MAX_PAIRINGS))
    fitting = [p for p in pairings if all(map(_fits, values, (leaves[source] for source in p)))]
    complete = [pairing for pairing in fitting if read <= set(pairing)]
    for choices in (fitting, complete):
        if len(choices) == 1 and len(pairings) < _MAX_PAIRINGS:
            return choices[0]
    if len(tensors) == len(values):
        return tensors  # any misfit will show when the file is run
    names = ", ".join(str(value.name) for value in values)
    problem = "could be more than one of" if fitting else "matches no weight, and none of"
    remedy = "name them with bind= or Case(input_names=...); a weight needs its PyTorch name"
    raise _unbound(names, f"{problem} the model's inputs ({model.call.describe()})", remedy)


def _fits(value: ir.Value, leaf: Any) -> bool:
    port = graphs.port(value, UNMATCHED)
    if not isinstance(leaf, torch.Tensor):
        kind = "bool" if isinstance(leaf, bool) else "int" if isinstance(leaf, int) else "float"
        return not port.shape and kind in (port.dtype or kind)
    return _has_room(port, *describe_as_array(leaf))


def _has_room(port: Port, dtype: str, shape: tuple[int, ...]) -> bool:
    declared = shape if port.shape is None else port.shape
    is_narrowed = dtype == "float32" and port.dtype in ("float16", "bfloat16")
    return (
        (port.dtype in (None, dtype) or is_narrowed)
        and len(declared) == len(shape)
        and all(d == size for d, size in zip(declared, shape, strict=True) if isinstance(d, int))
    )


def _unbound(name: str, problem: str, remedy: str | None = None) -> FaultError:
    return FaultError(
        Finding("name", name, f"graph input {name} {problem}", cause="unbound-input").with_rows(
            next=remedy
        )
    )


def _bind_outputs(
    values: Sequence[ir.Value],
    input_keys: list[Key],
    model: Model,
    behaviour: Behaviour,
    known: Record,
    in_model_order: bool,
    hints: Hints,
    positional: set[ir.Value],
) -> list[Key]:
    names = [str(value.name) for value in values]
    by_name = {f"{key.source}_out": key for key in behaviour.written if not in_model_order}
    by_name |= {name: key for name, key in known.outputs.items() if key in behaviour.written}
    open_names = set(names) - by_name.keys() - hints.outputs.keys()
    fields = {source.replace(".", "_"): source for source in behaviour.outputs}
    fields |= {source: source for source in behaviour.outputs}
    met = {fields[name] for name in open_names & fields.keys()}
    # A name or two may be the exporter's own by chance, if position explains the file too.
    is_named = open_names <= fields.keys() or len(met) == len(behaviour.outputs)
    is_named = is_named or not _fit_in_order(values, behaviour.outputs, behaviour)
    for name in open_names & fields.keys() if not in_model_order else ():
        if is_named or not _may_be_made_up(name, names):
            by_name[name] = Key("user", fields[name])
    for name, source in zip(model.case.output_names or (), behaviour.outputs, strict=False):
        if name in names:  # or two ports would stand for one output
            by_name = {other: key for other, key in by_name.items() if key != Key("user", source)}
            by_name[name] = Key("user", source)
    settled = {name: key for name, key in hints.outputs.items() if name in names}
    by_name = {name: key for name, key in by_name.items() if key not in settled.values()} | settled
    keys: list[Key | None] = [by_name.pop(name, None) for name in names]

    if not any(key and key.role != "user" for key in keys):
        unnamed = [position for position, key in enumerate(keys) if key is None]
        prepended = _prepended(len(values) - len(behaviour.outputs), input_keys, behaviour)
        for position, key in zip(unnamed, prepended, strict=False):
            keys[position] = key

    waiting = [source for source in behaviour.outputs if Key("user", source) not in keys]
    optional = [
        n for n, v in enumerate(values) if isinstance(v.type, ir.OptionalType) and not keys[n]
    ]
    for position in optional[: max(keys.count(None) - len(waiting), 0)]:
        keys[position] = UNMATCHED  # where the model returns None
    rest = [value for value, key in zip(values, keys, strict=True) if key is None]
    if not in_model_order and 0 < len(rest) < len(waiting):
        choices = islice(combinations(waiting, len(rest)), _MAX_PAIRINGS)
        waiting = list(next((c for c in choices if _fit_in_order(rest, c, behaviour)), waiting))
    for position, value in enumerate(values):
        if keys[position] is None and waiting:
            positional.add(value)
            source = waiting.pop(0)
            if isinstance(value.type, ir.SequenceType):  # it stands for a whole list
                source = source.rpartition(".")[0]
                waiting = [other for other in waiting if other.rpartition(".")[0] != source]
            keys[position] = Key("user", source)
    return [key or UNMATCHED for key in keys]


def _may_be_made_up(name: str, names: Sequence[str]) -> bool:
    """Exporters call an output after its operator, and some tools count outputs from 1."""
    stem = re.sub(r"[_.]\d+$", "", name)
    if stem == "output":
        return name != stem and not {"output_0", "output.0"} & {*names}
    return stem == "getitem" or hasattr(torch.ops.aten, stem)


def _fit_in_order(values: Sequence[ir.Value], sources: Sequence[str], behaviour: Behaviour) -> bool:
    return len(values) == len(sources) and all(
        not isinstance(value.type, ir.SequenceType)
        and (
            source not in behaviour.output_types
            or _has_room(graphs.port(value, UNMATCHED), *behaviour.output_types[source])
        )
        for value, source in zip(values, sources, strict=True)
    )


def _prepended(extra: int, input_keys: list[Key], behaviour: Behaviour) -> list[Key]:
    """The changed values that `extra` leading outputs can stand for: state, then inputs."""
    state = [key for key in input_keys if key.role == "state"]
    inputs = [key for key in behaviour.written if key.role == "mutated-input"]
    for choice in (state + inputs, state, behaviour.written):
        if len(choice) == extra:
            return list(choice)
    return []
