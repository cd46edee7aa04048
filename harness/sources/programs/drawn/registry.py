"""The sources by name. A program follows from its source, family, number and seed alone."""

from collections.abc import Callable, Iterable
from itertools import count, islice
from typing import NamedTuple

from harness.core.errors import UsageError, unknown
from harness.model.case import Case
from harness.model.isolation import isolated
from harness.sources.programs.cutting import needed
from harness.sources.programs.drawn import generated, near_misses, samples
from harness.sources.programs.drawn.drawing import ProgramBuilder
from harness.sources.programs.program import Program
from harness.sources.programs.spelling import UnspellableError

_USUAL_COUNT, _MOST_CASES = 100, 100_000


class ProgramSource(NamedTuple):
    families: Callable[[], Iterable[str]]
    make: Callable[[ProgramBuilder, str, bool], Program | None]


SOURCES = {
    "operators": ProgramSource(samples.operator_names, samples.of_an_operator),
    "modules": ProgramSource(samples.module_names, samples.of_a_module),
    "programs": ProgramSource(generated.FAMILIES.keys, generated.generate),
    "patterns": ProgramSource(near_misses.FAMILIES.keys, near_misses.build),
}


def source_called(name: str) -> ProgramSource:
    if name not in SOURCES:
        raise unknown("source", name, SOURCES)
    return SOURCES[name]


def program_of(source: str, family: str, number: int, seed: int | str) -> Program | None:
    """None if this draw has nothing that a script could judge."""
    draw = ProgramBuilder(f"{seed}/{source}/{family}/{number}")
    try:
        with isolated(draw.getrandbits(32)):
            whole = SOURCES[source].make(draw, family, number == 0)
            part = whole and needed(whole)
            return part and part.tidied()
    except UnspellableError:
        return None


def cases_of(target: str) -> list[Case]:
    """For `hunt:SOURCE[:SEED[:COUNT]]`. The families take turns."""
    _, source, *numbers = (part.strip().lower() for part in target.split(":"))
    if len(numbers) > 2 or not all(number.isdecimal() for number in numbers):
        raise UsageError(f"Write hunt:SOURCE:SEED:COUNT with whole numbers, not {target}.")
    seed, wanted = [*map(int, numbers), *(0, _USUAL_COUNT)[len(numbers) :]]
    if not 0 < wanted <= _MOST_CASES:
        raise UsageError(f"{target}: the count must be from 1 to {_MOST_CASES:,}.")
    families = sorted(source_called(source).families())
    ProgramBuilder(str(seed)).shuffle(families)
    cases = (
        program.case(f"{source}-{family}-{seed}-{number}")
        for number in count()
        for family in families
        if (program := program_of(source, family, number, seed))
    )
    return list(islice(cases, wanted))
