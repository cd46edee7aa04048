"""What the tests of a hunt share."""

import torch

from harness import Case
from harness.model.loading import load
from harness.sources.programs.recording import taped

QUICK = {"exporter": "torchscript", "providers": ["cpu"], "examples": 4}


def program_of(function, *args, **options):
    module = type("Net", (torch.nn.Module,), {"forward": lambda self, x: function(x)})
    return taped(load(Case(module(), args, **options)))
