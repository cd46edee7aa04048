"""What a bundle leaves out, since it is made to be posted: paths and comments."""

import ast
import io
import linecache
import re
import textwrap
import tokenize
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx

from harness.core.wording import without_folders

_NOTES = ("doc_string", "metadata_props")
_OUR_RECORD = "onnx_parity"
_PYTHON_FILE = re.compile(r"[^\s\"'(]+\.py\b")
_CONTEXT = 3  # lines of code on each side


def copy_without_notes(source: Path, target: Path) -> None:
    """Exporters note on each node the stack that made it. External data is not touched."""
    model = onnx.load(source, "protobuf", load_external_data=False)
    record = [
        (entry.key, entry.value) for entry in model.metadata_props if entry.key == _OUR_RECORD
    ]
    _clear_notes(model)
    for key, value in record:
        model.metadata_props.add(key=key, value=value)
    target.write_bytes(model.SerializeToString())


def _clear_notes(message: Any) -> None:
    for field in message.DESCRIPTOR.fields:
        if field.name in _NOTES:
            message.ClearField(field.name)
        elif field.message_type is not None:
            value = getattr(message, field.name)
            is_one = hasattr(value, "DESCRIPTOR")
            for part in [value] * message.HasField(field.name) if is_one else value:
                _clear_notes(part)


def for_posting(text: str, sources: Iterable[str | None] = ()) -> str:
    """An upstream error may quote the lines of any file that it names, or of these `sources`."""
    files = {*_PYTHON_FILE.findall(" ".join([text, *filter(None, sources)]))}
    comments = {" ".join(token.string.split()) for file in files for token in _comments(file)}
    for comment in sorted(comments - {"#"}, key=len, reverse=True):
        text = re.sub(r"\s+".join(map(re.escape, comment.split())), "", text)
    return without_folders(text)


def code_at(source: str | None) -> str | None:
    """The lines around `file:line`, without comments and docstrings."""
    file, _, number = (source or "").rpartition(":")
    if not number.isdecimal():
        return None
    lines = dict(enumerate(linecache.getlines(file), 1))
    try:
        tree = ast.parse("".join(lines.values()))
    except (SyntaxError, ValueError):
        return None
    for token in _comments(file):
        lines[token.start[0]] = lines[token.start[0]][: token.start[1]].rstrip() + "\n"
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            lines |= dict.fromkeys(range(node.lineno, (node.end_lineno or 0) + 1), "")
    near = (lines.get(n, "") for n in range(int(number) - _CONTEXT, int(number) + _CONTEXT + 1))
    return without_folders(textwrap.dedent("".join(line for line in near if line.strip()))).rstrip()


def _comments(file: str) -> list[tokenize.TokenInfo]:
    found = []
    with suppress(SyntaxError, tokenize.TokenError):
        for token in tokenize.generate_tokens(
            io.StringIO("".join(linecache.getlines(file))).readline
        ):
            found += [token] * (token.type == tokenize.COMMENT)
    return found
