"""Finding the one way in which a checkpoint's keys spell a graph's weights."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.artifact.checkpoints.source import Checkpoint
from harness.core.errors import UsageError

# What DataParallel, torch.compile, FSDP and activation checkpointing put into a name.
_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
# Endings that torch and transformers themselves rename when they load an old checkpoint.
_OLD_ENDINGS = {
    ".LayerNorm.gamma": ".LayerNorm.weight",
    ".LayerNorm.beta": ".LayerNorm.bias",
    ".weight_g": ".parametrizations.weight.original0",
    ".weight_v": ".parametrizations.weight.original1",
}


@dataclass(frozen=True)
class Need:
    """A weight that a graph waits for, under all its names."""

    aliases: tuple[str, ...]
    dtype: str
    shape: tuple[int, ...]


class Spelling(NamedTuple):
    """A key is a weight's name once it loses `removed` and gains `added`. If `loose`, wrappers
    and old endings are set aside on both sides first."""

    loose: bool = False
    removed: str = ""
    added: str = ""

    def __str__(self) -> str:
        changes = [f"without {self.removed!r}"] * bool(self.removed)
        changes += [f"with {self.added!r} in front"] * bool(self.added)
        changes += ["ignoring wrappers and old endings"] * self.loose
        return " and ".join(changes) or "as they are"


Keys = dict[str, list[str]]  # by weight, the keys that hold it
AS_THEY_ARE = Spelling()


def exact_keys(source: Checkpoint, needs: Mapping[str, Need]) -> Keys:
    found = {name: [a for a in need.aliases if a in source.tensors] for name, need in needs.items()}
    return {name: keys for name, keys in found.items() if keys}


def choose_spelling(
    source: Checkpoint, needs: Mapping[str, Need], earlier: Sequence[Spelling], prefix: str | None
) -> tuple[Spelling, Keys]:
    """One spelling serves a whole source: key by key, a stale tensor could fill a gap."""
    options = _spellings(source, needs)
    if prefix is not None:
        options = {s: keys for s, keys in options.items() if s.removed.startswith(prefix)} or {
            AS_THEY_ARE: options.get(AS_THEY_ARE, {})
        }
    if not options:
        return AS_THEY_ARE, {}

    def fitting(keys: Keys) -> Keys:
        return {
            name: held
            for name, held in keys.items()
            if (tensor := source.tensors[held[0]]) and tensor.shape == needs[name].shape
        }

    def merit(spelling: Spelling) -> tuple[int, ...]:
        keys = options[spelling]
        plainness = spelling == AS_THEY_ARE, spelling in earlier, not spelling.loose
        return len(keys), spelling == AS_THEY_ARE, len(fitting(keys)), *plainness

    best = max(options, key=merit)
    chosen = options[best]
    used = {key for keys in chosen.values() for key in keys}

    def disputes(keys: Keys) -> list[str]:
        """The weights for which another spelling has other values, among the unused keys."""
        return [n for n, held in fitting(keys).items() if n in chosen and held[0] not in used]

    def differs(name: str, keys: Keys) -> bool:
        ours, theirs = source.tensors[chosen[name][0]], source.tensors[keys[name][0]]
        return not (ours and theirs and ours.equals(theirs))

    if best == AS_THEY_ARE:
        return best, chosen
    if disputes(options.get(AS_THEY_ARE, {})):  # the model's own names, with gaps
        return AS_THEY_ARE, options[AS_THEY_ARE]
    for other, keys in options.items():
        disputed = disputes(keys)
        # Another part with gaps is still a rival, if most of what it holds would fit.
        held = sum(key.startswith(other.removed) for key in source.tensors)
        is_rival = len(disputed) * 2 > min(len(chosen), held if other.removed else len(chosen))
        if is_rival and (name := next((name for name in disputed if differs(name, keys)), None)):
            raise UsageError(
                f"The keys of {source.label} are ambiguous: {chosen[name][0]} and "
                f"{keys[name][0]} could each be {name}, and they differ. Pass only the tensors "
                f"that you mean, or choose with prefix={best.removed!r}."
            )
        # The same keys may fit two parts of the model equally well.
        is_equal = merit(other)[:-1] == merit(best)[:-1] and keys.keys() != chosen.keys()
        if is_equal and (shared := [n for n in keys if n not in chosen and keys[n][0] in used]):
            key = keys[shared[0]][0]
            ours = next(name for name in chosen if key in chosen[name])
            raise UsageError(
                f"The keys of {source.label} are ambiguous: {key} could be {ours} or "
                f"{shared[0]}. Give each tensor its full name."
            )
    return best, chosen


def _spellings(source: Checkpoint, needs: Mapping[str, Need]) -> dict[Spelling, Keys]:
    options: dict[Spelling, Keys] = defaultdict(lambda: defaultdict(list))
    for loose in (False, True):
        endings: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for name, need in needs.items():
            for alias in need.aliases:
                for added, rest in _cuts(_loosen(alias) if loose else alias):
                    endings[rest][added].add(name)
        for key in source.tensors:
            for removed, rest in _cuts(_loosen(key) if loose else key):
                for added, names in endings.get(rest, {}).items():
                    if len(names) == 1 and (not added or _may_trade(removed, added)):
                        options[Spelling(loose, removed, added)][min(names)].append(key)
    return {spelling: dict(keys) for spelling, keys in options.items()}


def is_packaging(prefix: str) -> bool:
    """Whether a prefix says how the model was saved, and names no part of it."""
    parts = prefix.split(".")[:-1]
    return all(part in {*_WRAPPERS, "model"} or "state_dict" in part for part in parts)


def _may_trade(removed: str, added: str) -> bool:
    """Trading one part's name for another's would load an encoder into a decoder."""
    has_shorter_form = removed.split(".")[-2:] == added.split(".")[-2:]
    return is_packaging(removed) and not has_shorter_form


def _cuts(name: str) -> Iterator[tuple[str, str]]:
    yield "", name
    yield from ((name[: i + 1], name[i + 1 :]) for i, char in enumerate(name) if char == ".")


def _loosen(name: str) -> str:
    *path, leaf = name.split(".")
    name = ".".join(["", *(part for part in path if part not in _WRAPPERS), leaf])
    for old, new in _OLD_ENDINGS.items():
        if name.endswith(old):
            name = name.removesuffix(old) + new
    return name[1:]
