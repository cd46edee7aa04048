"""The random choices behind one program, made while a tape writes it down."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from harness.sources.programs.cutting import grown, replay
from harness.sources.programs.program import Program, Role, evaluated
from harness.sources.programs.recording import Size, Tape

_NEAR_MISS = 0.3
_MOST_SYMBOLS = 3  # of one group of inputs


class ProgramBuilder(random.Random):
    """New tensors have `dtype`, unless they ask for another."""

    def __init__(self, seed: str) -> None:
        super().__init__(seed)
        self.tape, self.dtype = Tape(), torch.float32

    def any_of(self, *choices: Any) -> Any:
        return self.choice(choices)

    def near(self, usual: Any, *misses: Any) -> Any:
        """Mostly what an optimiser looks for, and sometimes what it may mistake for that."""
        return self.choice(misses) if self.random() < _NEAR_MISS else usual

    def input(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return self._new("input", shape, dtype or self.dtype, "")

    def weight(self, *shape: int, is_positive: bool = False) -> Tensor:
        role: Role = "parameter" if self.dtype.is_floating_point else "buffer"
        return self._new(role, shape, self.dtype, ".abs().add(0.5)" * is_positive)

    def buffer(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return self._new("buffer", shape, dtype or self.dtype, "")

    def constant(self, value: Any, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        with self.tape.paused():
            tensor = torch.tensor(value).to(dtype or self.dtype)
            tensor = tensor.expand(shape).clone() if shape else tensor
        self.tape.declare(tensor, "buffer")
        return tensor

    def indices(self, size: int, *shape: int) -> Tensor:
        """Distinct ones if there are no more than `size`, since two writes to one place race."""
        count = torch.Size(shape).numel()
        picks = self.sample(range(size), count) if count <= size else None
        with self.tape.paused():
            tensor = torch.tensor(picks or self.choices(range(size), k=count)).reshape(shape)
        self.tape.declare(tensor, "buffer")
        return tensor

    def axis(self, tensor: Tensor) -> int:
        return self.randrange(-tensor.dim(), tensor.dim()) if tensor.dim() else 0

    def order(self, tensor: Tensor) -> list[int]:
        return self.sample(range(tensor.dim()), tensor.dim())

    def size(self, tensor: Tensor, axis: int) -> Size:
        return self.tape.size(tensor, axis)

    def computed(self, formula: str, *sizes: Size) -> Size:
        """`formula` has a `{}` for each size, as in "{} // 2"."""
        size = Size(eval(formula.format(*(f"({int(size)})" for size in sizes))))
        size.code = f"({formula.format(*(size.code for size in sizes))})"
        return size

    def with_dynamic_axes(self, program: Program, groups: Sequence[Sequence[str]]) -> Program:
        """Within each group of inputs, axes of one size vary together, if PyTorch lets them."""
        for number, group in enumerate(groups):
            sizes = sorted({n for name in group for n in program.example[name].shape if n > 1})
            for size in self.sample(sizes, min(len(sizes), _MOST_SYMBOLS)):
                wider = program.with_values(
                    replace(v, axes={**v.axes, **dict.fromkeys(axes, f"n{number}_{size}")})
                    for v in program.inputs
                    if v.name in group
                    and (axes := [a for a, n in enumerate(v.tensor.shape) if n == size])
                )
                program = wider if _runs(wider) else program
        return program

    def _new(self, role: Role, shape: Sequence[int], dtype: torch.dtype, finish: str) -> Tensor:
        code = f"noise({', '.join(map(str, (self.randrange(1000), *map(int, shape))))}){finish}"
        if dtype == torch.bool:
            code += " > 0"
        elif not dtype.is_floating_point:
            code += f".mul(4){'.abs()' * (dtype == torch.uint8)}.to({dtype})"
        elif dtype != torch.float32:
            code += f".to({dtype})"
        with self.tape.paused():
            tensor = evaluated(code)
        self.tape.declare(tensor, role, code)
        return tensor


def _runs(program: Program) -> bool:
    try:
        replay(program, grown(program))
    except Exception:
        return False
    return True
