import pytest
import torch
from torch import nn

from harness import UsageError, record, verify
from tests.support import impostor, new_errors, on_cpu


class Step(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(3, 4)

    def forward(self, frame, state):
        state = self.cell(frame, state)
        return state.sum(1), state


def test_a_loop_gives_samples_and_the_axes_that_varied():
    model = nn.Sequential(nn.Conv1d(2, 3, 1), nn.ReLU(inplace=True)).eval()
    with record(model) as calls, torch.inference_mode():
        for batch, length in [(1, 5)] + [(4, 5)] * 30 + [(4, 9)] * 30 + [(3, 5)]:
            model(torch.rand(batch, 2, length))
    case = calls.case(name="net")
    assert (len(calls), case.name, len(case.samples)) == (62, "net", 7)
    assert case.dynamic_axes == {"input": {0: "batch", 2: "input_2"}}
    assert case.args[0].shape[0] > 1
    assert model._forward_hooks == model._forward_pre_hooks == {}
    assert verify(case).ok


def test_an_output_that_comes_back_is_feedback(tmp_path):
    model, state = Step().eval(), torch.zeros(2, 4)
    with record(model) as calls:
        for _ in range(4):
            _, state = model(torch.rand(2, 3), state)
    case = calls.case()
    assert case.feedback == {"state": "output.1"}
    assert on_cpu(verify(case), "state").status == "passed"
    assert new_errors(
        verify(case, onnx=impostor(case, lambda s, a, b: (a.sum(1), b + 1), tmp_path))
    )


def test_a_model_that_was_not_called_is_refused():
    with record(model := nn.Linear(2, 2)) as calls:
        model.forward(torch.rand(2))
    with pytest.raises(UsageError, match="was not called"):
        calls.case()


def test_generate_gives_a_case_with_its_cache():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=64, n_embd=16, n_layer=1, n_head=2, n_positions=64)
    model = transformers.GPT2LMHeadModel(config).eval()
    with record(model) as calls:
        model.generate(torch.tensor([[5, 9, 2]]), max_new_tokens=4, pad_token_id=0)
    report = verify(calls.case(), checks=["export", "outputs", "state"])
    assert report.ok
    assert on_cpu(report, "state").status == "passed"
