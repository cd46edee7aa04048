"""TF32, with a graph that rounds the operands of its products in the place of a GPU."""

import pytest
import torch
from torch import nn

from harness import Case
from harness.checks.emulated import Emulated
from harness.checks.file_runs import FileRun
from harness.core.providers import parse_provider
from harness.pipeline.options import job_for
from harness.pipeline.run import set_up
from tests.support import impostor


@pytest.fixture
def setup(tmp_path):
    case = Case(
        nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32)).eval(), torch.randn(8, 64)
    )
    (folder := tmp_path / "work").mkdir()
    return set_up(case, job_for({"onnx": impostor(case, case.model, tmp_path)}), folder)


def views_on(setup, provider):
    return setup.views_of(setup.exported("real").artifact).on(parse_provider(provider))


@pytest.mark.parametrize(
    ("provider", "switches"),
    [("cuda", ["0", "1"]), ("cuda:use_tf32=1", ["0", "1"]), ("cuda:use_tf32=0", ["0"])],
)
def test_the_function_is_judged_without_it_and_the_rounding_with_it(setup, provider, switches):
    views = views_on(setup, provider)
    assert [view.provider.all_options["use_tf32"] for view in views] == switches
    assert [view.tolerances.is_elementwise for view in views] == [s == "0" for s in switches]


@pytest.mark.parametrize(("dtype", "is_right"), [(torch.float16, True), (torch.bfloat16, False)])
def test_products_of_ten_bits_are_predicted_and_fewer_are_not(setup, dtype, is_right):
    def run_on(trial):
        (x,), (first, _, last) = trial.call.args, setup.model.module
        for layer, after in ((first, torch.relu), (last, torch.clone)):
            x = after(x.to(dtype).float() @ layer.weight.to(dtype).float().T + layer.bias)
        return FileRun(trial, steps=[dict.fromkeys(trial.steps[0], x.detach().numpy())])

    view, reference = views_on(setup, "cuda")[1], setup.reference
    run = Emulated(run_on, view.emulation, reference, view.tolerances)(reference.trials[0])
    assert (not run.verdict(view.tolerances).differences) == is_right
