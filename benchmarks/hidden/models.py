"""Small models whose outputs can hide a fault."""

import torch
from torch import nn


class Then(nn.Module):
    """A body, then a function of its result."""

    def __init__(self, body, finish):
        super().__init__()
        self.body, self.finish = body, finish

    def forward(self, x):
        return self.finish(self.body(x))


def mlp(inputs, outputs, activation=nn.GELU):
    layers = nn.Linear(inputs, 64), nn.LayerNorm(64), activation(), nn.Linear(64, outputs)
    return nn.Sequential(*layers)


def convnet(outputs, shift=0.0):
    """Its norm is folded on export. A negative `shift` makes channel 5 fire seldom."""
    norm = nn.BatchNorm2d(12)
    for values in (norm.weight.data, norm.running_var):
        values.uniform_(0.7, 1.3)
    norm.running_mean.normal_(0, 0.1)
    norm.bias.data[5] = shift
    return nn.Sequential(nn.Conv2d(3, 12, 3), norm, nn.ReLU(), nn.Conv2d(12, outputs, 1))


def tokens(rows, outputs):
    return nn.Sequential(nn.Embedding(rows, 32), mlp(32, outputs))


def in_units(body, units, trailing=0):
    """Each slice of one axis has its own unit. `trailing` axes follow that one."""
    units = torch.tensor(units).reshape(-1, *[1] * trailing)
    return Then(body, lambda y: y.sigmoid() * units)


class Positions(nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.table, self.head = nn.Parameter(torch.randn(rows, 8)), mlp(8, 4)

    def forward(self, x):
        return self.head(x + self.table[: x.size(1)])


class Experts(nn.Module):
    """The router seldom picks expert 3."""

    def __init__(self, count, is_stacked):
        super().__init__()
        self.router, self.is_stacked = nn.Linear(16, count), is_stacked
        self.router.bias.data[3] = -1.5
        if is_stacked:
            self.experts = nn.Parameter(torch.randn(count, 16, 8) / 4)
        else:
            self.experts = nn.ModuleList(nn.Linear(16, 8) for _ in range(count))

    def forward(self, x):
        gates, chosen = self.router(x).softmax(-1).topk(2)
        if self.is_stacked:
            return torch.einsum("bi,bkio,bk->bo", x, self.experts[chosen], gates)
        shares = [(gates * (chosen == i)).sum(-1, keepdim=True) for i in range(len(self.experts))]
        return sum(share * expert(x) for share, expert in zip(shares, self.experts, strict=True))


class Branching(nn.Module):
    """Tracing keeps only the side that the example takes, and scripting keeps both."""

    def __init__(self, test):
        super().__init__()
        self.test, self.inner, self.head = test, nn.Linear(8, 8), nn.Linear(8, 4)

    def forward(self, x):
        hidden = self.inner(x.float())
        if self.test(x, hidden):
            hidden = hidden * 0.5
        return self.head(hidden)


# Scripting needs each test's source, which a lambda does not give.
def is_loud(x, hidden):
    return x.abs().max() > 25


def is_offset(x, hidden):
    return torch.tensor(float(x.mean().item()) < -6.5)


def is_excited(x, hidden):
    return hidden.norm(p=2, dim=-1).max() > 40


def has_marker(x, hidden):
    return (x == 777).any()


def is_long(x, hidden):
    return torch.tensor(x.size(1) > 3000)


class Heads(nn.Module):
    """Named outputs of one shape, from inputs of one shape."""

    def __init__(self, *names):
        super().__init__()
        self.heads = nn.ModuleDict({name: nn.Linear(24, 5) for name in names})

    def forward(self, query, key, context):
        x = torch.cat([query, key, context], -1)
        return {name: head(x) for name, head in self.heads.items()}


class Ramp(nn.Module):
    """Adds each position along an axis to the input. No constant of it hints at a limit."""

    def __init__(self, axis):
        super().__init__()
        self.axis, self.positions, self.head = axis, nn.Identity(), nn.Linear(2, 2)

    def forward(self, x):
        ramp = self.positions(torch.arange(x.size(self.axis))).float().log1p()
        return self.head(x + ramp.reshape(-1, *[1] * (x.dim() - self.axis - 1)))


class Adapted(nn.Module):
    """A weight that is computed from stored ones, which constant folding replaces."""

    def __init__(self, combine):
        super().__init__()
        self.combine, self.base = combine, nn.Parameter(torch.randn(24, 16) / 5)
        self.down, self.up = nn.Parameter(torch.randn(24, 2)), nn.Parameter(torch.randn(2, 16))
        self.register_buffer("keep", (torch.arange(24) % 11 > 0).float()[:, None])

    def forward(self, x):
        return x @ self.combine(self)


def chaos(step, count):
    def iterate(y):
        for _ in range(count):
            y = step(y)
        return y

    return iterate
