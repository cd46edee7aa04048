"""Faults in pretrained models. These download, so they run only with --parity-hub."""

import pytest

from tests.support import check, codes, errors, planted, result


@pytest.fixture
def hub(request):
    if not request.config.option.parity_hub:
        pytest.skip("needs --parity-hub")
    from models_zoo.hub import CASES

    return {case.name: case for case in CASES}


def test_torchscript_stores_the_embedding_of_distilgpt2_twice(hub):
    report = check(hub["distilgpt2"], exporter="torchscript", checks=["ties"])
    assert errors(report) == [("tie", "transformer.wte.weight")]
    assert sum(weight.wasted_bytes for weight in result(report, "ties").weights) == 50257 * 768 * 4
    assert "154.4 MB" in report.findings[0].message


def test_a_wrong_epsilon_in_minilm(hub, tmp_path):
    def plant(graph):
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.name == "epsilon":
                    attribute.f = 1e-5

    path = planted(hub["minilm"], tmp_path, plant, exporter="torchscript")
    assert codes(check(hub["minilm"], onnx=path, checks=["outputs"])) == {"value"}
