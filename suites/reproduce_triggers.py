"""Shows each fault of `models_zoo.faults` on its trigger, using none of the harness's logic.

usage: python suites/reproduce_triggers.py [CASE ...]
"""

import contextlib
import io
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from reproduce_case import as_dims

from models_zoo import faults


def export(case, path, exporter="dynamo", opset=None):
    model, args = case.model(), case.args
    copies = {id(arg): arg.clone() for arg in args}
    args = tuple(copies[id(arg)] for arg in args)
    if exporter == "dynamo":
        shapes = as_dims(case.dynamic_shapes)
        torch.onnx.export(model, args, path, dynamo=True, dynamic_shapes=shapes)
        return
    switch = {"dynamo": False} if torch.__version__ >= "2.5" else {}
    axes = {"x": case.dynamic_shapes[0]} if case.dynamic_shapes else {}
    names = [*axes] or None
    torch.onnx.export(
        model, args, path, opset_version=opset, input_names=names, dynamic_axes=axes, **switch
    )


def symptoms(case, path):
    with contextlib.redirect_stdout(io.StringIO()):
        export(case, path, **faults.OPTIONS[case.name])
    try:
        onnx.checker.check_model(path, full_check=True)
    except Exception as error:
        yield f"checker: {error}"
    session, model = (
        onnxruntime.InferenceSession(path, None, ["CPUExecutionProvider"]),
        case.model(),
    )
    trigger = faults.TRIGGERS[case.name]
    arrays = [tensor.numpy() for tensor in trigger]
    feeds = {port.name: array for port, array in zip(session.get_inputs(), arrays, strict=False)}
    for call in (1, 2):
        args = [tensor.clone() for tensor in trigger]
        expected, (actual, *_) = model(*args).detach().numpy(), session.run(None, feeds)
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            yield f"{actual.dtype}{actual.shape} for {expected.dtype}{expected.shape}"
        elif not np.allclose(actual, expected, rtol=1e-3, atol=1e-3, equal_nan=True):
            yield f"call {call} is off by {np.abs(actual.astype(float) - expected).max():.2g}"
        elif any(
            not np.array_equal(a, b, equal_nan=True) for a, b in zip(args, trigger, strict=True)
        ):
            yield "the model changes an input, and the file does not return it"
        else:
            continue
        return


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    onnxruntime.set_default_logger_severity(4)
    for case in faults.CASES:
        if case.name in (sys.argv[1:] or [case.name]):
            lines = []
            with tempfile.TemporaryDirectory() as folder:
                try:
                    lines.extend(symptoms(case, str(Path(folder, "model.onnx"))))
                except Exception as error:
                    while error.__cause__:
                        error = error.__cause__
                    lines.append(f"{type(error).__name__}: {error}")
            text = "; ".join(" ".join(line.split())[:160] for line in lines)
            print(f"{case.name}: {text or 'right'}", flush=True)


if __name__ == "__main__":
    main()
