"""Opening a .pt2 file as data.

`torch.export.load` unpickles what the archive holds, loads its compiled libraries, evaluates its
expressions and writes its names into Python source. So all of those are looked at first.
"""

import ast
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree

from harness.core.errors import UsageError, summarise
from harness.core.supervision import DiedError, supervised
from harness.core.trust import check_unpickling

_CODE_MEMBERS = re.compile(r"(^|/)(aotinductor/|custom_obj|opaque_obj)")
_NAME = re.compile(r"[\w .:/@+-]*")
_OPERATOR = re.compile(
    r"torch\.ops\.(?!aten\.(from_file|save)\b)[a-z]\w*\.\w+(\.[a-zA-Z]\w*)?|torch\.sym_\w+"
    r"|math\.[a-z]\w*|_operator\.(?!call|attrgetter|methodcaller)[a-z]\w*"
)
_PROSE = {"metadata", "as_string", "as_strings", "torch_version"}  # torch never runs these
_EXPRESSIONS = {"expr_str", "guards_code"}
_STRUCTURES = {"in_spec", "out_spec"}
_METHODS = {"size", "stride", "storage_offset", "shape", "item", "__abs__"}
_FUNCTIONS = {"max", "min", "abs", "int", "float", "round", "pow", "floor", "ceiling", "sqrt"}
_SYNTAX = (
    *(ast.Expression, ast.Load, ast.Name, ast.Constant, ast.Tuple, ast.Subscript, ast.IfExp),
    *(ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.Call, ast.keyword, ast.Attribute),
    *(ast.operator, ast.boolop, ast.unaryop, ast.cmpop),
)


class _CodeError(Exception):
    pass


def load_program(path: Path, is_trusted: bool = False) -> torch.export.ExportedProgram:
    if not path.is_file():
        raise UsageError(f"Cannot read {path}: no such file.")
    try:
        with (
            supervised("torch.export.load", "eager"),
            path.open("rb") as file,
            ExitStack() as stack,
        ):
            _check_containers(path, zipfile.ZipFile(file))
            if not is_trusted:
                _check_archive(zipfile.ZipFile(file))
                check_unpickling(path, torch.__version__)
                stack.enter_context(mock.patch.object(torch, "load", _only_tensors(torch.load)))
            file.seek(0)
            return torch.export.load(file)
    except (DiedError, UsageError):
        raise
    except _CodeError as what:
        raise UsageError(
            f"{path} holds {what}, which may run code, so it was not opened. If you trust it, pass "
            "--trust-remote-code, or give the Case what torch.export.load returns."
        ) from None
    except Exception as error:
        raise UsageError(
            f"Cannot read {path} as a .pt2 file from torch.export.save: {summarise(error)}"
        ) from error


def _check_containers(path: Path, archive: zipfile.ZipFile) -> None:
    """torch would log the cause, and raise without it."""
    for name in archive.namelist():
        if re.search(r"^[^/]*/models/.*json$", name):
            texts = _texts(json.loads(archive.read(name)))
            specs = (json.loads(text) for key, text in texts if key in _STRUCTURES)
            kinds = {kind for spec in specs for key, kind in _texts(spec) if key == "type"}
            for kind in kinds - _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.keys():
                raise UsageError(
                    f"{path} takes or returns a {kind}, which torch can open only once its module "
                    f'is imported. Import that in a file of cases, with Case("{path.name}") in it.'
                )


def _only_tensors(plain_load: Any) -> Any:
    def load(*args: Any, **options: Any) -> Any:
        try:
            return plain_load(*args, **options | {"weights_only": True})
        except Exception as error:
            raise _CodeError("a pickle of more than tensors") from error

    return load


def _check_archive(archive: zipfile.ZipFile) -> None:
    """torch's own reader ignores letter case, and may take another of two equal names."""
    names = [name.lower() for name in archive.namelist()]
    if len(set(names)) < len(names):
        raise _CodeError("two members of one name")
    for name, member in zip(names, archive.infolist(), strict=True):
        if _CODE_MEMBERS.search(name):
            raise _CodeError(f"a compiled model or a pickled object ({member.filename})")
        is_program = re.search(r"^[^/]*/models/|_config\.json$|exported_program\.json$", name)
        if is_program and not member.is_dir():
            for key, text in _texts(json.loads(archive.read(member))):
                if not _is_data(key, text):
                    raise _CodeError(f"the {key or 'name'} {text[:60]!r}")


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each string with the key that it stands under. Keys are names too."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield "", name
            is_prose = name in _PROSE and _is_text(item)
            yield from () if is_prose else _texts(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, str):
        yield key, value


def _is_text(value: Any) -> bool:
    """A weight may be called `metadata` too."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return all(isinstance(part, str) for part in parts)


def _is_data(key: str, text: str) -> bool:
    if key in _EXPRESSIONS:
        return all(map(_is_arithmetic, ast.walk(ast.parse(text, mode="eval"))))
    if key in _STRUCTURES:  # an enum or a defaultdict names a module to import
        contexts = (text for key, text in _texts(json.loads(text)) if key == "context")
        is_plain = all(not re.search(r"['\\]|__enum__", context) for context in contexts)
        return is_plain and all(
            key != "default_factory_module" for key, _ in _texts(json.loads(text))
        )
    if key == "path_name" and _CODE_MEMBERS.search(text):
        return False
    is_operator = key in ("target", "as_operator")
    return bool((_OPERATOR if is_operator else _NAME).fullmatch(text))


def _is_arithmetic(node: ast.AST) -> bool:
    """sympy evaluates a string that it is given, so one may only be a plain word or a number."""
    if isinstance(node, ast.Constant):
        return not isinstance(node.value, str | bytes) or bool(
            re.fullmatch(r"[\w .+-]*", str(node.value)) and not re.search(r"\._|__", node.value)  # type: ignore[arg-type]
        )
    if isinstance(node, ast.BinOp):  # which could join such words
        return not any(
            isinstance(getattr(side, "value", 0), str) for side in (node.left, node.right)
        )
    if isinstance(node, ast.Attribute):
        owner = getattr(node.value, "id", None)
        is_maths = owner == "math" or (owner == "torch" and "sym_" in node.attr[:5])
        return node.attr in _METHODS or (is_maths and "__" not in node.attr)
    if isinstance(node, ast.Call) and not isinstance(node.func, ast.Attribute):
        name = getattr(node.func, "id", "")
        return name in _FUNCTIONS or bool(re.fullmatch(r"[A-Z]\w+", name))
    if isinstance(node, ast.Name):
        return (
            bool(
                re.fullmatch(r"[A-Z]\w*|[a-z]{1,3}\d+|math|torch|inf|(int_)?oo|true|false", node.id)
            )
            or node.id in _FUNCTIONS
        )
    return isinstance(node, _SYNTAX)
