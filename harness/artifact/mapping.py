"""The user's own word on which port of a file is which value of the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from harness.core.errors import UsageError, unknown
from harness.core.schema import Key
from harness.model.behaviour import Behaviour, named_results
from harness.model.loading import Model


@dataclass(frozen=True)
class Hints:
    """Ports that are settled, by graph name.

    A file made elsewhere `may_omit` outputs. That `is_deliberate` if the user named those it has.
    """

    inputs: Mapping[str, Key] = field(default_factory=dict)
    outputs: Mapping[str, Key] = field(default_factory=dict)
    may_omit: bool = False
    is_deliberate: bool = False


def parse_mapping(
    mapping: Mapping[str, str], graph: ir.Model, model: Model, behaviour: Behaviour
) -> Hints:
    """From graph names to the model's names. Raises UsageError for a name that is none."""
    inputs = {name: Key("weight", name) for name in model.weights_by_name}
    users = {name: Key("user", source) for source, name in model.input_names.items()}
    users |= {source: Key("user", source) for source in model.input_names}
    outputs = named_results(model, behaviour)
    fed = [str(value.name) for value in graph.graph.inputs]
    returned = [str(value.name) for value in graph.graph.outputs]
    bound: tuple[dict[str, Key], dict[str, Key]] = {}, {}
    for name, source in mapping.items():
        if name not in (*fed, *returned):
            raise _refusal(unknown("input or output of the file", name, [*fed, *returned]))
        side, choices = (bound[0], inputs | users) if name in fed else (bound[1], outputs)
        if source not in choices:
            what, shown = ("input", users) if name in fed else ("output", outputs)
            raise _refusal(unknown(f"{what} of the model", source, shown))
        if name not in fed and choices[source] in side.values():
            raise _refusal(f"{source} is given for two outputs of the file.")
        side[name] = choices[source]
    return Hints(*bound, may_omit=True, is_deliberate=bool(bound[1]))


def _refusal(why: object) -> UsageError:
    return UsageError(f"bind: {why} Write the file's name first, and then the model's.")
