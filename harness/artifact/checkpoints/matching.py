"""Choosing a tensor for each weight of a graph, and saying what had to be adapted."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from harness.artifact.checkpoints.keys import (
    AS_THEY_ARE,
    Keys,
    Need,
    Spelling,
    choose_spelling,
    exact_keys,
    is_packaging,
)
from harness.artifact.checkpoints.source import Checkpoint, Saved
from harness.core.arrays import Array, numpy_dtype
from harness.core.errors import UsageError
from harness.core.wording import listed

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_FEW_KEYS = 4


@dataclass
class Match:
    """`problems` says, by weight, why it has no tensor. `spare` are the keys that went unused."""

    tensors: dict[str, Saved] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    spare: list[str] = field(default_factory=list)


def match_exactly(source: Checkpoint, needs: Mapping[str, Need]) -> Match:
    """For a model's own weights, where a name or a dtype that differs is a fault."""
    match, keys = Match(), exact_keys(source, needs)
    for name, need in needs.items():
        found = _pick(source, keys.get(name, []), name, need)
        if isinstance(found, Saved) and found.dtype != need.dtype:
            found = _misfit(found, need)
        if isinstance(found, str):
            match.problems[name] = found
        else:
            match.tensors[name] = found
    return match


def match_checkpoint(
    sources: Sequence[Checkpoint],
    needs: Mapping[str, Need],
    computed: Collection[str] = (),
    prefix: str | None = None,
) -> Match:
    """Later sources win. The graph has its own values for the weights in `computed`."""
    match, casts = Match(), Counter[tuple[str, str]]()
    holders = _holders(sources, needs, prefix, match)
    for name, need in needs.items():
        if name in computed and name not in holders:
            continue
        found = _pick(*holders.get(name, (sources[0], [])), name, need)
        if isinstance(found, Saved) and found.dtype != need.dtype:
            if name in computed:  # left by an older version of the model, and perhaps rounded
                match.spare += holders[name][1]
                continue
            if _can_cast(found.dtype, need.dtype):
                casts[found.dtype, need.dtype] += 1
                found = _cast(found, name, need.dtype)
            else:
                found = _misfit(found, need)
        if isinstance(found, str):
            match.problems[name] = found
        else:
            match.tensors[name] = found

    for (given, wanted), count in casts.items():
        how = "exactly" if numpy_dtype(wanted).itemsize > numpy_dtype(given).itemsize else "rounded"
        match.notes.append(f"converted {count} of the weights from {given} to {wanted} ({how})")
    if partly := [
        f"{name} from {keys[0]}"
        for name, (source, keys) in holders.items()
        if len(keys) < len(needs[name].aliases)
    ]:
        match.notes.append(f"took a tied weight from one of its names: {listed(partly)}")
    if defaults := [name for name in computed if name not in match.tensors]:
        match.notes.append(f"took what the model's constructor computes for {listed(defaults)}")
    if match.spare:
        match.notes.append(f"ignored keys that the graph does not read: {listed(match.spare)}")
    return match


def _holders(
    sources: Sequence[Checkpoint], needs: Mapping[str, Need], prefix: str | None, match: Match
) -> dict[str, tuple[Checkpoint, list[str]]]:
    holders: dict[str, tuple[Checkpoint, list[str]]] = {}
    spellings: list[Spelling] = []
    for source in sources:
        spelling, keys = choose_spelling(source, needs, spellings, prefix)
        if not keys and _is_a_typo(source, needs) and len(sources) > 1:
            nearest = difflib.get_close_matches(next(iter(source.tensors)), needs, n=1)
            raise UsageError(
                f"No key of {source.label} is a weight of the graph: it has "
                f"{listed(list(source.tensors))}."
                + (f" Did you mean {nearest[0]!r}?" if nearest else "")
            )
        replaced = [name for name in keys if name in holders]
        is_guess = spelling.removed and prefix is None and spelling not in spellings
        if (
            replaced
            and is_guess
            and not is_packaging(spelling.removed)
            and len(keys) * 2 <= len(needs)
        ):
            raise UsageError(
                f"The keys of {source.label} are ambiguous: {keys[replaced[0]][0]} may be stale, "
                f"or may be meant to replace {replaced[0]}. Leave it out, or give it that name."
            )
        spellings.append(spelling)
        if spelling != AS_THEY_ARE:
            match.notes.append(
                f"read the keys of {source.label} {spelling}: {_example(keys, needs)}"
            )
        if replaced:
            match.notes.append(f"{source.label} replaced earlier values of {listed(replaced)}")
        holders |= {name: (source, held) for name, held in keys.items()}
        used = {key for held in keys.values() for key in held}
        match.spare += [key for key, tensor in source.tensors.items() if tensor and key not in used]
    if prefix is not None and not any(spelling.removed for spelling in spellings):
        raise UsageError(f"No key that starts with {prefix!r} is a weight of the graph.")
    return holders


def _is_a_typo(source: Checkpoint, needs: Mapping[str, Need]) -> bool:
    """A shard may hold only other parts of the model; a few keys that nearly fit are a slip."""
    is_few = 0 < len(source.tensors) <= _FEW_KEYS
    digitless = {re.sub(r"\d+", "", name) for name in needs}
    keys = (re.sub(r"\d+", "", key) for key in source.tensors)
    return is_few and any(
        key not in digitless and difflib.get_close_matches(key, digitless, cutoff=0.85)
        for key in keys
    )


def _example(keys: Keys, needs: Mapping[str, Need]) -> str:
    name = max(keys, key=lambda name: keys[name][0] not in needs[name].aliases)
    return f"{keys[name][0]} is {name}"


def _pick(source: Checkpoint, keys: list[str], name: str, need: Need) -> Saved | str:
    if not keys:
        others = [alias for alias in need.aliases if alias != name]
        return "is missing" + (f", also as {', '.join(others)}" if others else "")
    tensors = [tensor for key in keys if (tensor := source.tensors[key])]
    if len(tensors) < len(keys):
        return "is not a dense tensor with data"
    if misfit := next((tensor for tensor in tensors if tensor.shape != need.shape), None):
        return _misfit(misfit, need)
    if not all(tensors[0].equals(other) for other in tensors[1:]):
        what = "tied" if len(need.aliases) > 1 else "ambiguous"
        return f"is {what}, but {' and '.join(keys)} hold different values"
    return tensors[0]


def _misfit(tensor: Saved, need: Need) -> str:
    return f"is {tensor}, but the graph needs {need.dtype}{list(need.shape)}"


def _can_cast(given: str, wanted: str) -> bool:
    """Not from 8-bit floats or from integers to floats: those are quantized, and need a scale."""
    if "int" in given and "int" in wanted:
        return bool(np.can_cast(numpy_dtype(given), numpy_dtype(wanted)))
    return given in _FLOATS and wanted in _FLOATS


def _cast(tensor: Saved, name: str, dtype: str) -> Saved:
    may_overflow = numpy_dtype(dtype).itemsize <= numpy_dtype(tensor.dtype).itemsize

    def pieces() -> Iterator[Array]:
        for piece in tensor.pieces():
            with np.errstate(over="ignore"):
                converted = piece.astype(numpy_dtype(dtype))
            if may_overflow and (np.isinf(converted) & ~np.isinf(piece)).any():
                raise UsageError(f"The checkpoint's {name} has values too large for {dtype}.")
            yield converted

    return Saved(dtype, tensor.shape, pieces, tensor.region, tensor.dtype)
