"""Whether a file that fails is right under one of the usual serving contracts."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from harness.core.errors import UsageError
from harness.core.providers import Provider
from harness.core.rules import BATCH, LEFT, RIGHT, SIDES, UNPADDED, Rule, SizeRule
from harness.diagnose.context import DiagnosisContext
from harness.model.case import changed
from harness.model.inputs.call import Call
from harness.model.loading import Model
from harness.reference.contract import Contract
from harness.reference.trials import Reference, Trial

_STRIDES = 2, 4, 8, 16, 32, 64
_MOST_TRIED = 4
_WORDS: dict[Rule, str] = {
    RIGHT: "right when padded on the right; wrong when padded on the left, or in between",
    LEFT: "right when padded on the left; wrong when padded on the right, or in between",
    UNPADDED: "right with no padding; wrong when padded",
}


def usual_contract(
    bench: DiagnosisContext, failing: Trial, mode: str, provider: Provider | None
) -> str | None:
    """The file is checked anew under each rule that the example meets, and `failing` does not."""
    model = bench.reference.model
    for rule, words in [*_rules(model, failing.call)][:_MOST_TRIED]:
        bench.seconds_left()
        case = changed(model.case, model=model.module, valid=(*model.case.valid, rule))
        with suppress(UsageError):  # a sample is outside it
            other = bench.against(Reference(case, bench.job.seed))
            if not other.errors_in(bench.setup.exports[mode], provider, ["outputs", "generated"]):
                return f"{words}\nif that is how it is served, say so with --valid '{rule}'"
    return None


def _rules(model: Model, failing: Call) -> Iterator[tuple[Rule, str]]:
    rules: dict[Rule, str] = {SizeRule(BATCH, "=", 1): "right for a batch of 1; wrong for more"}
    rules |= _WORDS
    for n in _STRIDES:
        rules[SizeRule(SIDES, "%", n)] = f"right when the sides are multiples of {n}; else wrong"
    for rule, words in rules.items():
        with suppress(UsageError):
            contract = Contract(replace(model, case=changed(model.case, valid=(rule,))))
            if contract.holds(model.call) and not contract.holds(failing):
                yield rule, words
