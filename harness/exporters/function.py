"""A user's own function as an exporter, with few abilities."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.core.wording import name_of
from harness.exporters.dynamo import dynamic_shapes
from harness.exporters.exporter import Draft, Exporter, Settings
from harness.exporters.internals import features
from harness.model.behaviour import Behaviour
from harness.model.loading import Model

ExportFunction = Callable[..., object]  # (model, args, kwargs, path)


def exporter_of(function: ExportFunction) -> Exporter:
    def export(model: Model, behaviour: Behaviour, settings: Settings, path: Path) -> Draft:
        subject, call = model.program or model.module, model.call
        function(subject, call.args, call.kwargs, str(path), **_asked_for(function, model))
        if not path.is_file():
            raise FileNotFoundError("the exporter function wrote no file to its path argument")
        return Draft(None)

    name = name_of(function) if hasattr(function, "__name__") else "function"
    return Exporter(name, export, is_configurable=False)


def further_parameters(function: ExportFunction) -> list[str]:
    """Those after `model, args, kwargs, path`."""
    try:
        return list(inspect.signature(function).parameters)[4:]
    except (TypeError, ValueError):
        return []


def _asked_for(function: ExportFunction, model: Model) -> dict[str, Any]:
    """What the case knows, for an exporter function that has a parameter of that name."""
    if not (wanted := further_parameters(function)):
        return {}
    names = {source: model.input_names[source] for source in model.call.tensors()}
    axes: dict[str, dict[int, str]] = {}
    for axis in model.axes:
        axes.setdefault(names[axis.input], {})[axis.index] = axis.symbol
    offered = {
        "dynamic_shapes": dynamic_shapes(model, as_dims=not features.takes_axis_names()),
        "dynamic_axes": axes or None,
        "input_names": list(names.values()),
        "output_names": model.case.output_names and list(model.case.output_names),
    }
    return {name: value for name, value in offered.items() if name in wanted}
