"""The project's own tests of the files that it ships."""

import numpy as np
import torch
from sentiment.cases import classifier, mood


def test_padding_does_not_change_the_scores(parity_export):
    artifact, session = parity_export(classifier)
    assert [port.name for port in artifact.schema.inputs] == ["ids", "mask"]
    short, padded = torch.tensor([[7, 9]]), torch.tensor([[7, 9, 0, 0]])
    scores = [session(ids, ids != 0)["scores"] for ids in (short, padded)]
    np.testing.assert_allclose(*scores, atol=1e-6)


def test_the_mood_builds_up(parity_export):
    _, session = parity_export(mood)
    first, second = (session(torch.tensor([0.0, 0.0, 1.0]))["output"] for _ in range(2))
    assert second[2] > first[2]
