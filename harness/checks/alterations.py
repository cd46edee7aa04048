"""Telling a damaged weight from one that an optimizer has rightly rewritten."""

from collections.abc import Sequence

import numpy as np
import torch

from harness.artifact.weights.account import WeightMap
from harness.artifact.weights.nearly import Alteration
from harness.model.tensors import as_tensor, view_as_array
from harness.reference.trials import Reference
from harness.verdict.constants import FEW, SLIGHT
from harness.verdict.judge import error_ratio
from harness.verdict.weights import are_among, is_rearranged

_NEIGHBOURS = 8  # weights to either side, in the order of the model
_MOST_RUNS = 6


def unexplained(weights: WeightMap, reference: Reference) -> list[Alteration]:
    """A rewritten weight is made up for elsewhere in the file. So where a change would show in the
    outputs, they decide; the rest are the ones that no input vouches for."""
    near = {alteration.weight for alteration in weights.alterations}
    gone = {
        place: entry.members[0].tensor
        for place, entry in enumerate(weights.entries)
        if entry.is_used and not (entry.copies or entry.lifted_as or entry in weights.rounded)
        if entry.members[0] not in near
    }
    places = {entry.members[0]: place for place, entry in enumerate(weights.entries)}
    found, runs = [], 0
    for alteration in weights.alterations:
        weight, place = alteration.weight, places[alteration.weight]
        beside = [gone[p] for p in range(place - _NEIGHBOURS, place + _NEIGHBOURS + 1) if p in gone]
        is_idle = not weights.entries[place].is_used and alteration.stored_as not in weight.names
        if is_idle and not alteration.values().any():
            continue  # the exporter's own zeros are any weight of that size, times 0
        if weight.name in reference.trace.transformed or _may_be_folded(
            alteration, beside, reference
        ):
            continue
        is_plain = alteration.kind == "rows" and (
            weight.tensor.dim() > 1 or alteration.stored_as in weight.names
        )
        if (
            is_plain
            or (alteration.is_table and alteration.kind == "scaled")
            or ((runs := runs + 1) <= _MOST_RUNS and not _shows(alteration, reference))
        ):
            found.append(alteration)
    return found


def _may_be_folded(
    alteration: Alteration,
    gone: Sequence[torch.Tensor],
    reference: Reference,
) -> bool:
    """`gone` are the weights around it that the file does not have in any form."""
    tensor = alteration.weight.tensor
    if alteration.kind == "scaled":
        is_constant = are_among(np.array(alteration.factors), reference.behaviour.work.factors)
        is_whole = alteration.changed * 2 > tensor.numel() or not alteration.is_table
        if is_constant and is_whole:
            return True
    if alteration.is_table and alteration.changed * 2 <= tensor.numel():
        return False
    fitting = [
        other for other in gone if other.numel() == 1 or ({*other.shape} - {1}) & {*tensor.shape}
    ]
    if fitting and (
        alteration.kind == "scaled"
        or tensor.dim() < 2
        or any(t.squeeze().dim() > 1 for t in fitting)
    ):
        return True
    is_much = alteration.kind == "rows" and alteration.changed > FEW * tensor.numel()
    return is_much and is_rearranged(view_as_array(tensor), alteration.values())


def _shows(alteration: Alteration, reference: Reference) -> bool:
    """Whether the model, given the stored values, has other results on its example."""
    if reference.behaviour.is_a_file:  # it cannot be given other weights
        return True
    weight, trial = alteration.weight, reference.trials[0]
    values = dict.fromkeys(weight.slots, as_tensor(alteration.values(), weight.tensor))
    try:
        (step,) = reference.runner().run_with(trial.calls[:1], values)
    except Exception:
        return True
    return any(
        key in step.values and error_ratio(expected, step.values[key]) > SLIGHT
        for key, expected in trial.steps[0].items()
    )
