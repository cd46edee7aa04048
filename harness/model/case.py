"""A model with example inputs: the thing that is checked."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from harness.core.errors import UsageError
from harness.core.files import MOST_NESTING, is_too_deep
from harness.core.rules import parse_rules
from harness.core.scores import Box
from harness.core.serving import libraries

GIVEN, MADE_UP = "the given inputs", "the default example"
MODEL_KINDS = "an nn.Module, a ScriptModule, an ExportedProgram or the path of a .pt2 file"


@dataclass(frozen=True)
class Fitting:
    """How a case from `hf_case` or a script meets a file that another tool made.

    Attributes:
        inputs: File inputs that the model lacks, each a function of the model's inputs by name.
        placeholders: Outputs that mean nothing on the branch of the file that this case takes.
        chain: What runs several parts' files one after another.
        has_weights: False if the model is only a skeleton, for fake mode.
        notes: What the report says of where the model came from.
        forgotten_mode: What was in training mode when a script exported it. The case's is not.
        scored_from: For a language model, the first of the samples that are a text to score.
        goes_by_name: True if the file's callers find its outputs by name, in any order.
        configured_ports: The names that a configuration beside the file makes its callers ask for.
        has_ranked_rows: True if the first output has a set of rows for each item of the batch,
            ranked by a score and filled up with zeros.
        boxes: From one item of the first output to the boxes that a report draws.
    """

    inputs: Mapping[str, Callable[[dict[str, Any]], torch.Tensor]] = field(default_factory=dict)
    placeholders: frozenset[str] = frozenset()
    chain: Any = None
    has_weights: bool = True
    notes: tuple[str, ...] = ()
    forgotten_mode: str | None = None
    scored_from: int | None = None
    goes_by_name: bool = False
    configured_ports: frozenset[str] = frozenset()
    has_ranked_rows: bool = False
    boxes: Callable[[Any], Sequence[Box]] | None = None


class Case:
    """A model with example inputs and its dynamic axes.

    Args:
        model: An nn.Module, a ScriptModule, an ExportedProgram, the path of a .pt2 file, or a
            function of no arguments that returns one. It is never run or changed: copies are. Or
            the path of an ONNX file, by which another file is to be checked.
        args, kwargs: The example inputs. An ExportedProgram brings its own if none are given, and
            an ONNX file gets some made up.
        name: Shown in reports and matched by expected failures. By default, the model's name.
        dynamic_shapes: As for `torch.onnx.export`. Axes that share a name share a size.
        input_names, output_names: Names for the graph's user inputs and outputs, in order.
        dynamic_axes: In place of `dynamic_shapes`: by graph name, `{axis: name}` or a list of axes.
        samples: More real inputs: each a tuple of `args`, a dict by argument name, or the path of
            an image, a sound, a text file with a sample on each line, or an .npz or .npy file.
        preprocess: From a file's content to a sample. It gets an RGB image of Pillow's, a pair of
            a mono waveform and its rate, or a line of text.
        domains: By input name, what to generate: `(low, high)`, a Hypothesis strategy, or None
            to keep the example's values.
        ignore: A function from the inputs, as a dict by name, to a mask of the output positions
            that do not matter, or to a dict of such masks by output name.
        feedback: By input name, what feeds it on the next call: the name of an output, or a
            function of the inputs and the outputs, both as dicts by name.
        steps: With `feedback`, the number of calls after the first.
        custom_ops: Libraries of custom operators that its file needs, or packages that have one.
        translations: The dynamo exporter's `custom_translation_table`.
        training: True if the model is meant to be in training mode, as for dropout that stays on.
            Otherwise `export` and `fix` refuse a model whose results `eval()` would change.
        valid: The serving contract, which every generated input meets: a function of the inputs,
            as a dict by name, or rules such as "right-padding", "batch=1" and "sides%32".
    """

    def __init__(
        self,
        model: Any,
        args: Any = (),
        kwargs: Mapping[str, Any] | None = None,
        name: str | None = None,
        dynamic_shapes: Any = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        *,
        dynamic_axes: Mapping[str, Any] | None = None,
        samples: Sequence[Any] = (),
        domains: Mapping[str, Any] | None = None,
        ignore: Callable[[dict[str, Any]], Any] | None = None,
        feedback: Mapping[str, str | Callable[..., Any]] | None = None,
        steps: int = 8,
        preprocess: Callable[[Any], Any] | None = None,
        custom_ops: Any = (),
        translations: Mapping[Any, Any] | None = None,
        training: bool = False,
        valid: Any = (),
    ) -> None:
        if not (
            callable(model) or isinstance(model, torch.export.ExportedProgram | str | os.PathLike)
        ):
            raise UsageError(
                f"The model must be {MODEL_KINDS}, or a function that returns one; "
                f"got {type(model).__name__}."
            )
        if isinstance(args, torch.Tensor):
            args = (args,)
        if not isinstance(args, tuple | list):
            raise UsageError(
                f"args must be a tuple of inputs, not {type(args).__name__}. "
                "Pass inputs by name as kwargs."
            )
        if kwargs is not None and not (
            isinstance(kwargs, Mapping) and all(isinstance(key, str) for key in kwargs)
        ):
            raise UsageError("kwargs must be a dict from argument names to inputs.")
        if name is not None and not (isinstance(name, str) and name):
            raise UsageError(f"name must be a non-empty string, not {name!r}.")
        if dynamic_axes is not None and dynamic_shapes is not None:
            raise UsageError("Give dynamic_shapes or dynamic_axes, not both.")
        if dynamic_axes is not None and not isinstance(dynamic_axes, Mapping):
            raise UsageError('dynamic_axes must be a dict by name, such as {"x": {0: "batch"}}.')
        if not isinstance(samples, tuple | list):
            raise UsageError(f"samples must be a list of inputs, not {type(samples).__name__}.")
        if domains is not None and not isinstance(domains, Mapping):
            raise UsageError('domains must be a dict by input name, such as {"x": (0, 1)}.')
        if ignore is not None and not callable(ignore):
            raise UsageError(
                "ignore must be a function from the inputs to a mask, such as "
                'lambda inputs: inputs["attention_mask"] == 0.'
            )
        if preprocess is not None and not callable(preprocess):
            raise UsageError("preprocess must be a function from a file's content to a sample.")
        if translations is not None and not isinstance(translations, Mapping):
            raise UsageError("translations must be a dict from PyTorch's operators to functions.")
        if not isinstance(training, bool):
            raise UsageError(f"training must be True or False, not {training!r}.")
        _check_feedback(feedback, steps)
        _check_nesting([*args, *(kwargs or {}).values()])

        self.model = model
        self.args = tuple(args)
        self.kwargs = dict(kwargs or {})
        self.name = name or _default_name(model)
        self.dynamic_shapes = dynamic_shapes
        self.dynamic_axes = dynamic_axes
        self.samples = tuple(samples)
        self.domains = dict(domains or {})
        self.ignore = ignore
        # The default of `onnx=`, which `hf_case` sets too.
        self.fitted_to = Path(model) if is_onnx_file(model) else None
        self.fitting = Fitting()
        self.preprocess = preprocess
        self.feedback = dict(feedback or {})
        self.steps = steps
        self.training = training
        self.valid = parse_rules("valid", () if valid is None else valid)
        self.example_label = GIVEN
        self.custom_ops = libraries("custom_ops", custom_ops)
        self.translations = dict(translations or {})
        self.input_names = _names("input_names", input_names)
        self.output_names = _names("output_names", output_names)
        if shared := sorted({*(self.input_names or ())} & {*(self.output_names or ())}):
            raise UsageError(f"{shared[0]!r} is in both input_names and output_names.")

    def __repr__(self) -> str:
        return f"Case({self.name!r})"


def changed(case: Case, **attributes: Any) -> Case:
    other = copy.copy(case)
    vars(other).update(attributes)
    return other


def is_onnx_file(model: object) -> bool:
    return isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".onnx"


def _check_feedback(feedback: Any, steps: Any) -> None:
    if feedback is not None and not (
        isinstance(feedback, Mapping)
        and all(isinstance(name, str) for name in feedback)
        and all(isinstance(source, str) or callable(source) for source in feedback.values())
    ):
        raise UsageError(
            "feedback must be a dict from input names to output names or functions, such as "
            '{"past": "present"}.'
        )
    if type(steps) is not int or steps < 1:
        raise UsageError(f"steps must be a whole number from 1 up, not {steps!r}.")


def _check_nesting(inputs: list[Any]) -> None:
    if is_too_deep(inputs):
        raise UsageError(
            f"The inputs are nested more than {MOST_NESTING} deep, or hold themselves."
        )


def _default_name(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return Path(model).stem
    name = getattr(model, "original_name", None) or getattr(model, "__name__", None)
    return str(name or type(model).__name__).strip("<>")


def _names(what: str, names: Sequence[str] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    if not isinstance(names, tuple | list) or not all(isinstance(n, str) and n for n in names):
        raise UsageError(f"{what} must be a list of non-empty strings, not {names!r}.")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"{what} has {repeated[0]!r} more than once.")
    return tuple(names)
