"""The cases from which commit b9a7a2b wrote the files beside this one."""

import torch
from torch import nn

from harness import Case


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        return self.total.add_(self.linear(x).sum(0)) * 2


class Branch(nn.Module):
    def forward(self, x):
        return x + 1 if len(x) > 20 else x * 2


total = Case(Total, torch.arange(8.0).reshape(2, 4), name="total")
branch = Case(Branch(), torch.arange(4.0), name="branch", dynamic_shapes=({0: "n"},))
