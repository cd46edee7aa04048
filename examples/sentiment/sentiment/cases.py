import torch

from harness import Case
from sentiment.models import Classifier, Mood

ids = torch.tensor([[5, 17, 42, 8], [61, 3, 0, 0]])
axes = {0: "batch", 1: "length"}

classifier = Case(
    lambda: Classifier().eval(),
    (ids, ids != 0),
    name="classifier",
    dynamic_shapes=(axes, axes),
    output_names=["scores"],
)
mood = Case(lambda: Mood().eval(), torch.tensor([0.2, -1.0, 1.5]), name="mood")
