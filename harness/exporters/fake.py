"""A fake export: made without weights, and completed from the real model or a checkpoint."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from harness.artifact import graphs
from harness.artifact.bind import bind
from harness.artifact.checkpoints.matching import Match, match_checkpoint
from harness.artifact.checkpoints.source import Checkpoint
from harness.artifact.file import Record
from harness.artifact.storage.writing import Storage
from harness.artifact.weights.attach import as_tensors, needs_of, own_weights
from harness.artifact.weights.borrowing import borrow
from harness.core.errors import UsageError, summarise
from harness.core.findings import Finding
from harness.core.schema import Key
from harness.exporters import dispatch
from harness.exporters.exporter import Draft, Settings
from harness.exporters.internals import features
from harness.model.behaviour import Behaviour
from harness.model.case import Case
from harness.model.construction import computed_tensors
from harness.model.loading import Model, is_factory, load_fake
from harness.model.tensors import view_as_array

KEEPS_INPUTS = (
    "This export takes its weights as graph inputs for good, so none can be attached. "
    'Export with lift="state" for a file that holds them.'
)
# The optimizer copies each weight that it folds, so it sees none of a model larger than this.
_FOLDING_LIMIT = 128 * 2**20


def export_without_weights(
    model: Model, behaviour: Behaviour, settings: Settings, path: Path
) -> Draft:
    draft = dispatch.export_fake(model, behaviour, settings, path)
    assert draft.graph is not None
    pending = draft.pending
    draft.inputs |= {name: Key("weight", aliases[0]) for name, aliases in pending.items()}
    schema = bind(
        draft.graph, model, behaviour, Record(draft.inputs, draft.outputs), in_model_order=True
    )
    Record(
        inputs={port.name: port.key for port in schema.inputs},
        outputs={port.name: port.key for port in schema.outputs},
        dropped=schema.dropped,
        pending=pending,
        optimize=bool(settings.optimizer and settings.optimizer.run),
        unsaved={
            name: weight.kind
            for name, aliases in pending.items()
            if (weight := model.weights_by_name.get(aliases[0])) and not weight.in_state_dict
        },
    ).write_to(draft.graph)
    return draft


def fake_twin(model: Model) -> tuple[Model, list[str]]:
    if not is_factory(model.case.model):
        return model.fake(), []
    try:
        return load_fake(model.case), []
    except UsageError as error:
        why = summarise(error)
        return model.fake(), [f"the factory fails on fake tensors ({why}), so its result was faked"]


def keep_computed(graph: ir.Model, case: Case) -> None:
    """No checkpoint has these, and whoever attaches one may not have the model's code."""
    record = Record.read_from(graph)
    needs = needs_of(graph, {name: record.pending[name] for name in record.unsaved})
    tensors = computed_tensors(case, [need.aliases[0] for need in needs.values()])
    computed = {
        n: tensors[need.aliases[0]] for n, need in needs.items() if need.aliases[0] in tensors
    }
    for value in graph.graph.inputs:
        if value.name in computed:
            graphs.set_default(graph, value, view_as_array(computed[value.name]))
    replace(record, computed=tuple(computed)).write_to(graph)


def attach_own_weights(draft: Draft, model: Model) -> list[Finding]:
    """From the real model. If it lacks any, none is attached, and each is a finding."""
    assert draft.graph is not None
    tensors, problems = own_weights(draft.graph, draft.pending, model.module)
    if not problems:
        draft.notes += complete(draft.graph, tensors)
    text = "the fake export needs the weight {}, which in the real model {}"
    return [
        Finding("name", name, text.format(name, why), cause="unbound-input")
        for name, why in problems.items()
    ]


def attach_checkpoint(
    graph: ir.Model,
    sources: Sequence[Checkpoint],
    storage: Storage,
    prefix: str | None = None,
    beside: Path | None = None,
    convert: Callable[[], Sequence[Checkpoint]] = list,
) -> list[str]:
    """Returns what was adapted. With `beside`, the file at that path is to borrow its weights.
    If the sources do not fit, `convert` may give others that do."""
    record = Record.read_from(graph)
    prefix = prefix and f"{prefix.removesuffix('.')}."
    needs = needs_of(graph, record.pending)
    match = match_checkpoint(sources, needs, record.computed, prefix)
    if match.problems and beside is None:
        try:
            if (others := convert()) and others != sources:
                match = match_checkpoint(others, needs, record.computed, prefix)
                match.notes.append("took the weights under the names that transformers gives them")
        except UsageError as error:
            match.notes.append(str(error))
    if match.problems:
        raise UsageError(_misfits(match, record))
    tensors = as_tensors(match.tensors)
    if beside is not None:
        match.notes.append(borrow(tensors, match.tensors, beside, storage))
    return match.notes + complete(graph, tensors, may_fold=beside is None)


def complete(
    graph: ir.Model, tensors: Mapping[str, ir.TensorProtocol], may_fold: bool = True
) -> list[str]:
    """Put the weights in, and run the optimizer that was put off. Returns notes."""
    record, notes = Record.read_from(graph), []
    for value in [value for value in graph.graph.inputs if value.name in record.pending]:
        if value.name not in tensors:
            graph.graph.inputs.remove(value)  # its default stands
        elif value.is_initializer():
            del graph.graph.initializers[str(value.name)]
            value.const_value = None
    # By position: an optimizer may rename an input, or replace the graph.
    waiting = {
        i: tensors[str(v.name)] for i, v in enumerate(graph.graph.inputs) if v.name in tensors
    }
    may_fold &= sum(tensor.nbytes for tensor in tensors.values()) <= _FOLDING_LIMIT
    if record.optimize and not may_fold:
        _optimize(graph)
        notes.append("the optimizer ran before the weights were attached, so it folded none")
    for value, tensor in [(graph.graph.inputs[i], tensor) for i, tensor in waiting.items()]:
        graphs.embed(graph, value, tensor.numpy() if may_fold else tensor)
    if record.optimize and may_fold:
        _optimize(graph)
    inputs = {name: key for name, key in record.inputs.items() if name not in record.pending}
    Record(inputs, record.outputs, record.dropped).write_to(graph)
    return notes


def takes_weights(graph: ir.Model) -> bool:
    return any(key.role == "weight" for key in Record.read_from(graph).inputs.values())


def _optimize(graph: ir.Model) -> None:
    with dispatch.exporter_at_work("optimize"):
        features.optimize_like_the_exporter(graph)


def _misfits(match: Match, record: Record) -> str:
    lines = [f"The checkpoint does not fit {len(match.problems)} of the graph's weights:"]
    for name, problem in match.problems.items():
        kind = f" ({record.unsaved[name]})" if name in record.unsaved else ""
        lines.append(f"  {name} {problem}{kind}")
    lines += [f"{note[0].upper()}{note[1:]}." for note in match.notes]
    if unsaved := [name for name in match.problems if name in record.unsaved]:
        lines.append(
            "A state_dict() lacks non-persistent buffers and plain tensor attributes. They are "
            "recovered only if the case has a function that builds the model, and it computes "
            "them from no parameter and no random number."
        )
    example = (unsaved or list(match.problems))[0]
    lines.append(
        f'Supply each by name after the checkpoint, as in [checkpoint, {{"{example}": tensor}}], '
        "or in a second file."
    )
    return "\n".join(lines)
