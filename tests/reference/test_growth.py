"""Work that must not grow faster than the model. benchmarks/speed.py has the times."""

import torch
from torch import nn

from harness import Case, verify
from harness.reference.generate.space import Space
from harness.reference.trials import Reference
from tests.support import errors, impostor, module


def summing(count):
    inputs = [torch.rand(3) for _ in range(count)]
    return Case(module(lambda self, xs: sum(x.clamp(max=5) for x in xs)), (inputs,))


def test_many_inputs_are_varied_in_groups_and_the_last_one_is_still_searched(tmp_path):
    few, many = (len(Space(Reference(summing(count), 0), 1).sweep) for count in (20, 50))
    assert few == many
    file = impostor(
        case := summing(30),
        lambda self, xs: sum(x.clamp(max=5) for x in xs[:-1]) + xs[-1],
        tmp_path,
    )
    assert errors(verify(case, onnx=file, providers=["cpu"], diagnose=False))


def test_a_size_guard_behind_a_recurrent_layer_is_found_with_no_unrolling():
    def forward(self, x):
        y = self.rnn(x)[0]
        return y * 2 if y.shape[1] > 5000 else y

    for kind in (nn.LSTM, nn.GRU):
        model = module(forward, rnn=kind(2, 3, batch_first=True, bidirectional=True))
        case = Case(model, torch.rand(2, 3000, 2), dynamic_shapes=({1: "steps"},))
        assert Reference(case, 0).boundaries == {"steps": [5000, 5001]}
