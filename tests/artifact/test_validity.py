"""The checker gets a large file without its weights, and says what it says of the whole."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from harness.artifact.storage.framing import outline_of
from harness.artifact.validity import check_valid
from harness.core.arrays import bytes_of

DAMAGES = {
    "none": lambda weight: None,
    "another shape": lambda weight: weight.dims.reverse(),
    "another type": lambda weight: setattr(weight, "data_type", TensorProto.INT32),
    "no type": lambda weight: weight.ClearField("data_type"),
    "too few bytes": lambda weight: setattr(weight, "raw_data", weight.raw_data[:-4]),
    "data twice": lambda weight: weight.float_data.append(1),
    "negative sizes": lambda weight: weight.dims.extend([-1, -1]),
    "no name": lambda weight: weight.ClearField("name"),
}


def saved(path, damage):
    weight = numpy_helper.from_array(np.ones((512, 1024), np.float32), "w")
    DAMAGES[damage](weight)
    ports = ([helper.make_tensor_value_info(n, 1, [2, s])] for n, s in (("x", 512), ("y", 1024)))
    graph = helper.make_graph([helper.make_node("MatMul", "xw", "y")], "g", *ports, [weight])
    path.write_bytes(helper.make_model(graph).SerializeToString())
    return path


@pytest.mark.parametrize("damage", DAMAGES)
def test_the_verdict_is_that_on_the_whole_file(tmp_path, damage):
    path = saved(tmp_path / "model.onnx", damage)
    try:
        onnx.checker.check_model(path, full_check=True)
    except Exception:
        assert [finding.cause for finding in check_valid(path)] == ["checker"]
    else:
        assert not [*check_valid(path)]


def test_the_outline_is_small_and_valid(tmp_path):
    outline = outline_of(saved(tmp_path / "model.onnx", "none"))
    assert outline.ByteSize() < 1000
    onnx.checker.check_model(outline, full_check=True)


def test_the_bytes_of_a_large_transposed_matrix():
    matrix = np.arange(301 * 403, dtype=np.float32).reshape(301, 403).T
    assert bytes_of(matrix) == matrix.tobytes()
