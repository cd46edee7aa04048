"""An input that is a size must not make a generated value ask for all the memory there is."""

import json
import subprocess
import sys

import pytest

# The limit keeps the machine alive should this break.
PROGRAM = """
import json, resource, sys
import psutil
import torch
from torch.nn.functional import interpolate
from harness import Case, verify
from tests.support import module

def as_a_list(self, x, size):
    return interpolate(self.conv(x), size.long().tolist(), mode="bilinear") * size[1]

def cropped_by_int(self, x, size):
    square = interpolate(self.conv(x), (32, 32), mode="bilinear")
    rows, columns = (int(side) for side in (32 * size / size.max()).round())
    return interpolate(square[..., :rows, :columns], (*size.long(),), mode="bilinear")

def traced_rightly(self, x, size):
    return interpolate(self.conv(x), (*size.long(),), mode="bilinear")

resource.setrlimit(resource.RLIMIT_DATA, (2**33, 2**33))
torch.manual_seed(0)
model = module(globals()[sys.argv[1]], conv=torch.nn.Conv2d(4, 3, 1))
size = torch.tensor([48, 64], dtype=getattr(torch, sys.argv[2]))
report = verify(Case(model, (torch.randn(1, 4, 8, 8), size)), "torchscript", providers=["cpu"])
errors = [[f.code, f.stage] for f in report.findings if f.severity == "error"]
workers = [p.memory_info().rss // 1024 for p in psutil.Process().children(True)]
users = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
peaks = [resource.getrusage(who).ru_maxrss for who in users]
print(json.dumps([errors[:1], max(peaks + workers)]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the limit and the unit are Linux's")
@pytest.mark.parametrize(
    ("forward", "dtype", "expected"),
    [
        ("as_a_list", "int64", [["shape", "capture"]]),
        ("cropped_by_int", "float32", [["value", "capture"]]),
        ("traced_rightly", "float32", []),
    ],
)
def test_a_size_gets_its_verdict_in_little_memory(forward, dtype, expected):
    line = [sys.executable, "-c", PROGRAM, forward, dtype]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    errors, peak_kib = json.loads(done.stdout.splitlines()[-1])
    assert errors == expected
    assert peak_kib < 2 * 2**20
