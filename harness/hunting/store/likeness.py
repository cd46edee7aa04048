"""Telling that two entries with other operators have one cause. In doubt, they have."""

import re

from harness.hunting.store.entry import RUNTIME, CatalogueEntry

_PARTICULARS = re.compile(
    r", node name: [^)]*|Name:'[^']*'|\(/?[\w./]+\)|\{[^}]*\}|\[[^]]*\]|%.*|[-, ]*\d+"
)
_PREAMBLE = re.compile(r"^.*?(the export failed:|Inference error\(s\):|Status Message:|the file:) ")
# Any wrong shape ends in one of these, so their words say nothing of its cause.
_SAYS_LITTLE = re.compile("Reshape|reshaped|Concat|Slice|broadcast|list index")
# Each shows at many operators: a lost broadcast or a gained axis, one size that stands for all
# axes, a dynamic size where a translation expects a number, and a bool where the tracer does.
_WIDESPREAD = (
    re.compile(r"has shape \[\] in PyTorch and \[1\] in ONNX"),
    re.compile(r"has shape \[[\d, ]+\] in PyTorch and \[\] in ONNX"),
    re.compile(r"Attribute \w+ has incorrect size"),
    re.compile(r"number, not 'SymbolicTensor'"),
    re.compile(r"We don't have an op for"),
)
_DTYPES = re.compile(r"is \w+ in PyTorch and \w+ in ONNX")
_TELLING = 100  # characters, after which an error tells of the one case
# Operators that are written once, with a switch.
_TWINS = {
    "adaptive_max": "adaptive_avg",
    "aminmax": "amax",
    "angle": "atan2",
    "floordiv": "floor_divide",
    "lp_pool": "avg_pool",
    "masked_scatter": "masked_select",
    "min": "max",
    "rshift": "bitwise_right_shift",
    "std": "var",
    "tril": "triu",
    "left": "right",
    "_with_indices": "",
    "_bag": "",
    "_mean": "",
    "_legit": "",
    "native_": "",
}
_TWINS |= dict.fromkeys(("sub_0_rule", "mul_by_1_rule", "div_by_1_rule"), "add_0_rule")
_TWINS |= dict.fromkeys(("bfloat16", "float16", "double"), "such float")


def error_words(headline: str) -> str:
    """The first error in it, without the names and sizes of one case."""
    first = "(op_type:".join(_PREAMBLE.sub("", headline).split("(op_type:")[:2])
    return " ".join(_PARTICULARS.sub("", first).split())


def likenesses(entry: CatalogueEntry) -> set[tuple[str, ...]]:
    """Entries that share one of these count as one."""
    cause, words = entry.cause, error_words(entry.headline)
    stem = re.sub("|".join(_TWINS), lambda twin: _TWINS[twin[0]], cause.operator.lower())
    marks: set[tuple[str, ...]] = {(cause.subject, cause.kind, stem)}
    if len(entry.operators) == 1 and cause.subject.startswith(RUNTIME):
        marks.add((cause.subject, cause.kind, entry.operators[0]))  # through any of its nodes
    if promoted := _DTYPES.search(entry.headline):
        # An exporter works out the types in one place, for all its operators.
        marks.add((cause.subject, re.sub(r"u?int\d+", "int", promoted[0])))
    if " ".join(dict.fromkeys(entry.operators)) == cause.operator != entry.operators[0]:
        # No one of them was blamed, so the first may spoil whatever follows it.
        marks.add((cause.subject, "after", entry.operators[0]))
    if cause.subject == "torchscript" and len(entry.operators) > 1:
        # Its translation changes a negative axis in place, for every user of that constant.
        marks |= {(cause.subject, "beside", o) for o in entry.operators if o == "repeat_interleave"}
    if "refuses this input" in (entry.blame or ""):
        marks.add((cause.subject, "a guard that the file lacks"))
    marks |= {(cause.subject, s.pattern) for s in _WIDESPREAD if s.search(entry.headline)}
    if not (cause.is_silent or _SAYS_LITTLE.search(words)):
        marks.add((cause.subject, words[:_TELLING]))
        if cause.symptom == "run-error" and len(entry.operators) == 1:
            marks.add((entry.operators[0], words[:_TELLING]))  # through either exporter
    return marks
