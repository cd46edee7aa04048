"""Telling that two entries with other operators have one cause. In doubt, they have."""

import re

from harness.report.hunts.entry import Entry

_PARTICULARS = re.compile(
    r", node name: [^)]*|Name:'[^']*'|\(/?[\w./]+\)|\{[^}]*\}|\[[^]]*\]|%.*|[-, ]*\d+"
)
_PREAMBLE = re.compile(r"^.*?(the export failed:|Inference error\(s\):|Status Message:|the file:) ")
# Any wrong shape ends in one of these, so their words say nothing of its cause.
_SAYS_LITTLE = re.compile("Reshape|reshaped|Concat|Slice|broadcast|list index")
_TELLING = 100  # characters, after which an error tells of the one case
# Operators that are written once, with a switch.
_TWINS = {"min": "max", "std": "var", "tril": "triu", "left": "right", "_bag": ""}
_TWINS |= dict.fromkeys(("bfloat16", "float16", "double"), "such float")


def error_words(headline: str) -> str:
    """The first error in it, without the names and sizes of one case."""
    first = "(op_type:".join(_PREAMBLE.sub("", headline).split("(op_type:")[:2])
    return " ".join(_PARTICULARS.sub("", first).split())


def likenesses(entry: Entry) -> set[tuple[str, ...]]:
    """Entries that share one of these count as one."""
    cause, words = entry.cause, error_words(entry.headline)
    stem = re.sub("|".join(_TWINS), lambda twin: _TWINS[twin[0]], cause.operator)
    marks: set[tuple[str, ...]] = {(cause.subject, cause.stage, cause.kind, stem)}
    if not (cause.is_silent or _SAYS_LITTLE.search(words)):
        marks.add((cause.subject, words[:_TELLING]))
    return marks
