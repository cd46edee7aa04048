"""Writing a model down as a program, and cutting that."""

import pytest
import torch
import torch.nn.functional as F

from harness import Case, UsageError
from harness.model.loading import load
from harness.sources.programs.cutting import Cutter, replay
from harness.sources.programs.drawn.registry import SOURCES, program_of
from harness.sources.programs.program import evaluated, new_scope
from harness.sources.programs.recording import taped
from harness.sources.programs.spelling import spell_tensor
from harness.sources.targets import find_cases


class Varied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.rnn = torch.nn.Linear(4, 200), torch.nn.GRU(200, 4)

    def forward(self, x, scale):
        y, _ = self.rnn(F.gelu(self.linear(x), approximate="tanh"))
        y = y.clone()
        y[:, 1::2] = 2 - y.T[None, :2, ...].sum()
        y[0].add_(torch.linalg.norm(y, ord=-torch.inf))
        (first,) = y.chunk(1)
        return {"a": first * scale, "b": y.max(-1).indices}


def run_source(program):
    source, stored = program.source()
    scope = new_scope() | {"stored": stored}
    exec(source, scope)
    return scope["Model"]()(*scope["example"])


def test_the_source_computes_what_the_model_does():
    model, x = Varied().eval(), torch.randn(3, 4)
    program = taped(load(Case(model, (x, 1.5)))).tidied()
    torch.testing.assert_close(run_source(program), tuple(model(x, 1.5).values()))
    assert "[:, 1::2] = " in program.source()[0]


def test_a_long_complex_tensor_is_stored_in_a_dtype_that_safetensors_has():
    x = torch.randn(5000, dtype=torch.complex128)
    program = taped(load(Case(torch.nn.Tanh(), x))).tidied()
    assert [tensor.dtype for tensor in program.source()[1].values()] == [torch.float64]
    torch.testing.assert_close(run_source(program), x.tanh())


def test_a_part_gives_the_values_of_the_whole():
    program = taped(load(Case(Varied().eval(), (torch.randn(3, 4), 1.5))))
    cutter, whole = Cutter(program), replay(program, {}).final
    for start in range(len(program.steps)):
        part = cutter.part(range(start, len(program.steps)))
        results = replay(part, {}).final
        for name in {*part.outputs} & {*program.outputs} - {"v0"}:
            # A view that is cut from its base no longer writes to it.
            if start < 4 or start > len(program.steps) - 4:
                torch.testing.assert_close(results[name], whole[name])


def test_what_a_value_depends_on_includes_writes_through_a_view():
    program = taped(load(Case(Varied().eval(), (torch.randn(3, 4), 1.5))))
    needed = [program.steps[n].operator for n in Cutter(program).behind(program.outputs[1:])]
    assert "add" in needed
    assert "mul" not in needed


@pytest.mark.parametrize(
    "tensor",
    [
        torch.tensor([0.1, -torch.inf, torch.nan, 1e-30]),
        torch.tensor([[0.1]], dtype=torch.float16),
        torch.tensor(0.1, dtype=torch.float64),
        torch.zeros(2, 0, dtype=torch.int64),
        torch.ones(40, 40, dtype=torch.bool),
        torch.tensor([1 - 2j]),
        torch.tensor([2**62 + 1]),
    ],
)
def test_a_literal_is_exact(tensor):
    torch.testing.assert_close(
        evaluated(spell_tensor(tensor)), tensor, rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("source", ["programs", "patterns"])
def test_each_family_gives_programs_that_run_and_follow_from_the_seed(source):
    for family in SOURCES[source].families():
        programs = [program_of(source, family, number, 0) for number in range(3)]
        assert any(programs), family
        for number, program in enumerate(programs):
            if program:
                assert program.source()[0] == program_of(source, family, number, 0).source()[0]
                assert len(program.operators) <= 30
                run_source(program)


def test_a_source_is_a_target(tmp_path):
    state = torch.get_rng_state()
    cases = find_cases(["hunt:Operators:3:5", "hunt:modules:0:2"], tmp_path)
    assert len({case.name for case in cases}) == 7
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.backends.flags_frozen()
    with pytest.raises(UsageError, match="Did you mean 'patterns'"):
        find_cases(["hunt:pattern"], tmp_path)
    with pytest.raises(UsageError, match="whole numbers"):
        find_cases(["hunt:patterns:-1"], tmp_path)
