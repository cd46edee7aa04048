"""Odd models and cases, drawn by a seed. benchmarks/robustness.py draws thousands."""

import random
from collections import OrderedDict, namedtuple

import torch
from torch import nn

from harness import Case, Report, UsageError, verify

DTYPES = [
    *[torch.float32] * 8,
    *(torch.float64, torch.float16, torch.bfloat16, torch.complex64, torch.complex128, torch.bool),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.uint16, torch.uint32),
    *(torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2),
]
SHAPES = [(), (0,), (1,), (3,), (3,), (2, 3), (2, 3), (2, 3), (0, 3), (2, 0), (1, 1, 1), (2,) * 5]
NAMES = ["x", "a b", "a.b", "0", "output", "模型", "<b>&", "`$(id)`", "a/../b", "'\"\n", "n" * 300]
FUNCTIONS = [
    lambda t: t,
    lambda t: t.clone(),
    lambda t: t + t,
    lambda t: t * 2,
    lambda t: t.sum(),
    lambda t: t == t,
    lambda t: t.flatten(),
    lambda t: t.float().tanh(),
    lambda t: t.flatten()[:0],
    lambda t: t.flatten().float().nonzero(),
    lambda t: t.mul_(1),
    lambda t: t.numel(),
    lambda t: t.shape,
    lambda t: torch.zeros_like(t),
    lambda t: t.float() / 0,
    lambda t: t.to(torch.bfloat16),
    lambda t: t.to_sparse(),
    lambda t: None,
    lambda t: "text",
]
Pair = namedtuple("Pair", "first second")


def _tensor(rng, made):
    if made and rng.random() < 0.2:
        other = rng.choice(made)
        return rng.choice([other, other[...], other.detach()])
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    tensor = torch.randn(rng.choice(SHAPES), generator=generator) * rng.choice([1, 1, 5, 1e30, 0])
    tensor = tensor.fill_(rng.choice([torch.nan, torch.inf])) if rng.random() < 0.05 else tensor
    tensor = tensor.to(rng.choice(DTYPES))
    form = rng.choice(["plain"] * 8 + ["transposed", "expanded", "gradient"])
    if form == "transposed" and tensor.dim() > 1:
        tensor = tensor.mT
    elif form == "expanded":
        tensor = tensor.expand(2, *tensor.shape)
    elif form == "gradient" and tensor.is_floating_point():
        tensor.requires_grad_()
    made.append(tensor)
    return tensor


def _nested(rng, leaf, depth=0):
    kind = rng.choice(["leaf"] * (5 + 4 * depth) + ["list", "tuple", "dict", "pair", "deep"])
    if kind == "leaf":
        return leaf()
    if kind == "deep":
        value = leaf()
        for _ in range(rng.choice([3, 10, 30, 40])):
            value = [value]
        return value
    items = [
        _nested(rng, leaf, depth + 1) for _ in range(2 if kind == "pair" else rng.randrange(3))
    ]
    if kind == "dict":
        return rng.choice([dict, OrderedDict])(zip(rng.sample([*NAMES, 0], 2), items, strict=False))
    return {"list": list, "tuple": tuple, "pair": Pair._make}[kind](items)


class Odd(nn.Module):
    def __init__(self, rng):
        super().__init__()
        self.seed, made = rng.getrandbits(32), []
        for name in rng.sample([name for name in NAMES if "." not in name], rng.randrange(3)):
            tensor = _tensor(rng, made).detach()
            if rng.random() < 0.5:
                self.register_buffer(name, tensor, persistent=rng.random() < 0.7)
            else:
                self.register_parameter(name, nn.Parameter(tensor, requires_grad=False))

    def forward(self, a=None, b=None, c=None):
        rng = random.Random(self.seed)
        given = torch.utils._pytree.tree_leaves([a, b, c])
        pool = [t for t in (*given, *self.parameters(), *self.buffers()) if torch.is_tensor(t)]
        pool = pool or [torch.ones(2)]
        return _nested(rng, lambda: rng.choice(FUNCTIONS)(rng.choice(pool)))


def draw(seed):
    """A case, and options for it. Building the case may raise UsageError too."""
    rng, made = random.Random(seed), []

    def leaf():
        scalars = [None, 3, 2.5, True, "text", torch.float32]
        return rng.choice(scalars) if rng.random() < 0.15 else _tensor(rng, made)

    args = [_nested(rng, leaf) for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3]))]
    more = {}
    if rng.random() < 0.4:
        more["dynamic_shapes"] = [
            {0: rng.choice(["batch", *NAMES])} if torch.is_tensor(a) and a.dim() else None
            for a in args
        ]
    for names in ("input_names", "output_names"):
        if rng.random() < 0.2:
            more[names] = rng.sample(NAMES, 1)
    options = {"exporter": rng.choice(["torchscript"] * 3 + ["dynamo"]), "examples": 6}
    options |= {"lift": rng.choice([None] * 4 + ["state", "all"]), "providers": ["cpu"]}
    options |= {"diagnose": rng.random() < 0.1, "seed": seed}
    options["modes"] = rng.choice([["real"]] * 5 + [["real", "fake"]])
    return Case(Odd(rng).eval(), args, name=rng.choice(NAMES), **more), options


def outcome(seed, folder):
    """Anything but a report that can be shown and stored, or a UsageError, is raised."""
    try:
        case, options = draw(seed)
        report = verify(case, isolate=False, bundles=folder / "bundles", **options)
    except UsageError:
        return "refused"
    report.save(folder / "report.json")
    assert str(Report.load(folder / "report.json")) == str(report)
    return "passed" if report.ok else "failed"
