"""Plant a fault in a generated program of 200 operators, shrink it, and run its script.

usage: python benchmarks/shrinking.py [TRIALS]
"""

import os
import sys
import tempfile
from collections import Counter
from itertools import count
from pathlib import Path

from harness.hunting.confirming import confirmed
from harness.hunting.examining import draft_of, options_for
from harness.hunting.judging import first_fault
from harness.hunting.shrinking import shrink
from harness.model.isolation import isolated
from harness.sources.programs.drawn.drawing import ProgramBuilder
from harness.sources.programs.drawn.generated import generate

OPERATORS = 200
# Each pass spoils every node of one kind, as a wrong translation would. The last two need a pair.
PASSES = """
def _swap(model, old, new, after=None):
    makers = {name: node.op_type for node in model.graph.node for name in node.output}
    for node in model.graph.node:
        if node.op_type == old and after in (None, makers.get(node.input[0])):
            node.op_type = new

def sin(model): _swap(model, "Sin", "Cos")
def floor(model): _swap(model, "Floor", "Ceil")
def tanh(model): _swap(model, "Tanh", "Softsign")
def maximum(model): _swap(model, "Max", "Min")
def softplus(model): _swap(model, "Softplus", "Relu")
def add_after_mul(model): _swap(model, "Add", "Sub", after="Mul")
def mul_after_where(model): _swap(model, "Mul", "Add", after="Where")
"""
NAMES = "sin", "floor", "tanh", "maximum", "softplus", "add_after_mul", "mul_after_where"


def trial(seed: int) -> str | None:
    """None unless the program is right without the planted fault, and wrong with it."""
    with isolated(seed):
        program = generate(
            ProgramBuilder(str(seed)), "arithmetic", is_first=True, length=OPERATORS + 20
        )
    if program is None or len(program.operators) < OPERATORS:
        return None
    name, exporter = NAMES[seed % len(NAMES)], ("dynamo", "torchscript")[seed % 2]
    typed = {"exporter": exporter, "graph_pass": f"planted.py:{name}"}
    if not (fault := first_fault(program, options := options_for(typed), diagnoses=False).fault):
        return None
    small = shrink(fault, options)
    shows = confirmed(draft_of(small, typed, "planted"), Path(str(seed))) is not None
    print(seed, name, exporter, len(program.operators), "->", small.program.operators, shows)
    return "reached" if shows and len(small.program.operators) <= 3 else "missed"


def main() -> None:
    wanted, outcomes = int(sys.argv[1]) if sys.argv[1:] else 30, Counter()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("planted.py").write_text(PASSES)
        for seed in count():
            outcomes.update(filter(None, [trial(seed)]))
            if outcomes.total() == wanted:
                break
    print(f"3 operators or fewer, and the script shows it: {outcomes['reached']} of {wanted}")


if __name__ == "__main__":
    main()
