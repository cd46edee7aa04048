"""From a pattern to a program, with the ways to miss that all patterns share."""

from dataclasses import replace

import torch

from harness.sources.programs.drawn import arguments, patterns
from harness.sources.programs.drawn.drawing import ProgramBuilder
from harness.sources.programs.program import Program

FAMILIES = {family.__name__: family for family in arguments.FAMILIES} | patterns.PATTERNS

_OTHER_DTYPES = torch.float64, torch.float16, torch.int64, torch.int32
_TRIES = 20


def build(draw: ProgramBuilder, family: str, is_first: bool) -> Program | None:
    """Any pattern also misses by its dtype, a second consumer, or sizes that are not known."""
    for _ in range(_TRIES):
        d = ProgramBuilder(str(draw.random()))
        d.dtype = torch.float32 if is_first else d.near(torch.float32, *_OTHER_DTYPES)
        try:
            with d.tape:
                result = FAMILIES[family](d)
        except (RuntimeError, ValueError, IndexError, TypeError):  # too far a miss for PyTorch
            continue
        program = d.tape.program(result)
        inner = [n for step in program.steps for n in step.defines if n not in program.outputs]
        if inner and d.near(False, True):
            program = replace(program, outputs=(*program.outputs, d.choice(inner)))
        dynamic = d.with_dynamic_axes(program, [[*program.example]])
        reads_a_size = any(".size(" in step.code for step in program.steps)
        return d.near(dynamic, program) if reads_a_size else d.near(program, dynamic)
    return None
