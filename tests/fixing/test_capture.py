"""`fix` for models that torch.export refuses, and for a wrong declaration."""

import onnx
import pytest
import torch
from torch import nn

from harness import Case, UsageError, fix, verify
from harness.core.recipe import Recipe, Remedy

pytestmark = pytest.mark.skipif(torch.__version__ < "2.13", reason="an older Scan does not export")
AXES = {"x": {0: "batch", 1: "length"}}


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)


class Branch(Base):
    def forward(self, x):
        y = self.layer(x)
        if y.mean() > 0 and not x.max() > 3:
            y = y.relu()
        else:
            y += 1
        return y * 2


class EarlyReturn(Base):
    def forward(self, x):
        if x.sum() < 0:
            return -x, x
        y = self.layer(x)
        return y, y.tanh()


class Checks(Base):
    def forward(self, x):
        if x.isnan().any():
            raise ValueError("NaN")
        return self.layer(x)


class Scan(Base):
    def forward(self, x):
        state, states = x.new_zeros(x.shape[0], 4), []
        for step in range(x.shape[1]):
            state = torch.tanh(self.layer(state) + x[:, step])
            states.append(state)
        return torch.stack(states, dim=1)


class FillsIn(Base):
    def forward(self, x):
        filled, total = torch.zeros_like(x), x[:, 0]
        for step in range(x.shape[1]):
            total = total / 2 + x[:, step, :]
            filled[:, step, :] = total
        return self.layer(filled)


class Halves(Base):
    def forward(self, x):
        y, count = self.layer(x).tanh() * 9, 0
        while y.abs().max() > 1:
            y, count = y / 2, count + 1
        return y + count


@pytest.mark.parametrize("kind", [Branch, EarlyReturn, Checks, Scan, FillsIn, Halves])
def test_a_python_statement_becomes_control_flow_of_the_graph(kind, tmp_path):
    torch.manual_seed(0)
    case = Case(kind().eval(), (torch.randn(2, 5, 4),), input_names=["x"], dynamic_axes=AXES)
    code = kind.forward.__code__
    result = fix(case, tmp_path / "m.onnx", providers=["cpu"], examples=24)
    assert result.ok, result
    assert ["as control flow of the graph" in step.remedy for step in result.steps] == [True]
    dims = onnx.load(result.path).graph.input[0].type.tensor_type.shape.dim
    assert [dim.dim_param for dim in dims[:2]] == ["batch", "length"]
    assert kind.forward.__code__ is code
    assert "_parity_flow" not in globals()


def test_the_text_of_a_recipe_is_never_run(tmp_path):
    mark = tmp_path / "ran"
    Recipe((Remedy("rewrite", "forward", f"if open({str(mark)!r}, 'w')"),)).save(
        tmp_path / "r.json"
    )
    case = Case(Branch().eval(), (torch.randn(2, 5, 4),))
    assert not verify(case, recipe=tmp_path / "r.json", providers=["cpu"], diagnose=False).ok
    assert not mark.exists()


def test_a_wrong_declaration_is_mended_in_place(tmp_path):
    from harness import export

    case = Case(
        nn.Linear(4, 4).eval(), (torch.randn(2, 5, 4),), input_names=["x"], dynamic_axes=AXES
    )
    model = onnx.load(export(case, tmp_path / "given.onnx").path)
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_param = "batch"
    onnx.save(model, tmp_path / "given.onnx")
    result = fix(case, tmp_path / "m.onnx", onnx=tmp_path / "given.onnx", providers=["cpu"])
    assert [step.remedy.split()[0] for step in result.steps] == ["declare"]
    mended = onnx.load(result.path).graph
    assert [node.op_type for node in mended.node] == [node.op_type for node in model.graph.node]
    assert mended.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"


class Table(Base):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.arange(8.0).sin(), persistent=False)

    def forward(self, x):
        places = torch.arange(x.shape[1])
        table = self.table if x.shape[1] <= 8 else places.float().sin()
        return self.layer(x) + table.index_select(0, places)[:, None]


def test_an_example_that_fits_a_table_is_made_longer(tmp_path):
    torch.manual_seed(0)
    case = Case(Table().eval(), (torch.randn(2, 5, 4),), input_names=["x"], dynamic_axes=AXES)
    result = fix(case, tmp_path / "m.onnx", providers=["cpu"], examples=24)
    assert result.ok, result
    assert result.steps[0].remedy.startswith("export on an example with length=")
    assert verify(case, recipe=result.recipe, modes=["real", "fake"], providers=["cpu"]).ok


@pytest.mark.parametrize(("axis", "size"), [("width", "9"), ("length", "99999"), ("length", "-1")])
def test_a_wrong_example_in_a_recipe_is_refused(axis, size, tmp_path):
    Recipe((Remedy("example", axis, size),)).save(tmp_path / "r.json")
    case = Case(Table().eval(), (torch.randn(2, 5, 4),), input_names=["x"], dynamic_axes=AXES)
    with pytest.raises(UsageError, match=axis):
        verify(case, recipe=tmp_path / "r.json")


@pytest.mark.parametrize("axis", [1, -1])
def test_a_complex_rotation_gets_its_new_axis(axis, tmp_path):
    class Rotates(nn.Module):
        def forward(self, x):
            return torch.view_as_real(torch.polar(torch.ones_like(x), x).unsqueeze(axis))

    case = Case(Rotates(), (torch.randn(2, 5, 4),), input_names=["x"], dynamic_axes=AXES)
    assert fix(case, tmp_path / "m.onnx", providers=["cpu"], examples=8).ok
