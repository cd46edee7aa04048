"""Slips in which the model was in another mode during the export."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from unittest import mock

import torch
from torch import nn

from harness.core.errors import UsageError
from harness.core.wording import listed, short_path
from harness.diagnose.culprit import NOT_THE_USERS
from harness.diagnose.slips.slip import Slip, Suspect
from harness.model.case import changed
from harness.reference.trials import Reference
from harness.runtime.session import UNOPTIMISED

_SWITCHES = (
    (torch.onnx, "is_in_onnx_export"),
    (torch.jit, "is_tracing"),
    (torch.compiler, "is_compiling"),
    (torch.compiler, "is_exporting"),
)
_NORMS, _OTHERS = "norms", "others"
_EVALUATED = Slip(
    "training-mode",
    "the model is in training mode, and the file computes what it does after eval()",
    "call model.eval() before you export or run it",
)
_TRAINED = Slip(
    "training-mode",
    "the file computes what the model does in training mode",
    "call model.eval() before the export, and do not ask the exporter for training mode",
)


def training_mode(suspect: Suspect) -> Iterator[Slip]:
    modules = [*suspect.bench.reference.model.module.modules()]
    if any(getattr(module, "training", False) for module in modules):
        yield from [_EVALUATED] * _is_right_after(suspect, nn.Module.eval)
    elif not suspect.bench.settings:
        has = {_NORMS: any(map(_is_a_norm, modules)), _OTHERS: suspect.file.schema.has_noise}
        # An optimizer may drop a Dropout, or fold a norm as if it were not training.
        kinds = [kind for kind in has if has[kind]]
        for some in [kinds] * (len(kinds) > 1) + [[kind] for kind in kinds]:
            yield from [_TRAINED] * _is_right_after(suspect, partial(_train, some))


def _is_a_norm(module: nn.Module) -> bool:
    return bool(getattr(module, "track_running_stats", False))


def _train(kinds: list[str], model: nn.Module) -> nn.Module:
    for module in model.modules():
        module.training = (_NORMS if _is_a_norm(module) else _OTHERS) in kinds
    return model


def _is_right_after(suspect: Suspect, switch: Callable[[nn.Module], nn.Module]) -> bool:
    bench, model = suspect.bench, suspect.bench.reference.model
    with suppress(UsageError, NotImplementedError):  # an ExportedProgram has one mode
        case = changed(model.case, model=switch(model.copy().module), samples=())
        other = bench.against(reference := Reference(case, bench.job.seed))
        pairing, runner = other.setup.pairing(suspect.unpaired), reference.runner()
        trials = [reference.run(t.calls[:1], runner, t.label) for t in suspect.trials]
        calibrated = [reference.calibrate(trial, runner) for trial in trials if trial]
        runs = (other.run(suspect.unpaired, t, bench.cpu, UNOPTIMISED) for t in calibrated)
        return all(trials) and not (pairing.fault or pairing.obstacle) and suspect.is_right(runs)
    return False


def export_only_code(suspect: Suspect) -> Iterator[Slip]:
    reference, places = suspect.bench.reference, dict[str, None]()

    def exporting(name: str, original: Callable[[], bool]) -> bool:
        caller = sys._getframe(1)
        if caller.f_code.co_filename.startswith(NOT_THE_USERS):
            return original()
        places[f"{name}() at {short_path(caller.f_code.co_filename)}:{caller.f_lineno}"] = None
        return True

    for home, name in (switch for switch in _SWITCHES if hasattr(*switch)):
        places.clear()
        runs, runner = [], reference.runner()
        with mock.patch.object(home, name, partial(exporting, name, getattr(home, name))):
            for run in suspect.runs:
                trial = reference.run(run.trial.calls, runner, run.trial.label)
                if not (trial and places):
                    break
                runs.append(replace(run, trial=reference.calibrate(trial, runner)))
        if len(runs) == len(suspect.runs) and suspect.is_right(runs):
            words = f"the file is right for the code that runs only under {listed(places, 2)}"
            remedy = "make both sides of that test compute the same"
            yield Slip("export-only-code", words, remedy, "capture")
