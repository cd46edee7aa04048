"""Finding the statement at which a capture stopped, and rewriting it for one export."""

import ast
import inspect
import sys
import textwrap
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from types import CodeType, FunctionType
from typing import Any
from unittest import mock

import torch

from harness.core.recipe import Remedy
from harness.exporters.control_flow import flow
from harness.exporters.control_flow.statements import FLOW, header, rewrite
from harness.reference.trace import NOT_THE_MODELS

Place = tuple[CodeType, int]


@contextmanager
def noting_counts(places: list[Place]) -> Iterator[None]:
    """Where Python takes a dynamic size for a number, as `range` does. No error tells of that."""
    as_index = torch.SymInt.__index__

    def noted(size: Any) -> Any:
        if flow.is_open(size):
            places.append(((frame := sys._getframe(1)).f_code, frame.f_lineno))
        return as_index(size)

    with mock.patch.object(torch.SymInt, "__index__", noted):
        yield


def places_in(error: BaseException | None) -> Iterator[Place]:
    """The innermost first."""
    if error is not None:
        yield from places_in(error.__cause__)
        frames = [*traceback.walk_tb(error.__traceback__)][::-1]
        yield from ((frame.f_code, line) for frame, line in frames)


def remedy_at(code: CodeType, line: int) -> Remedy | None:
    """None unless that line is the head of a statement that can be rewritten."""
    if code.co_filename.startswith(NOT_THE_MODELS):
        return None
    with suppress(OSError, SyntaxError, TypeError):
        for node in ast.walk(_parsed(code)):
            head: Any = getattr(node, "test", None) or getattr(node, "iter", None)
            if (text := header(node)) and head.lineno <= line <= head.end_lineno:
                return Remedy("rewrite", code.co_name, text)
    return None


@contextmanager
def rewritten(model: torch.nn.Module, remedies: Sequence[Remedy]) -> Iterator[None]:
    """A recipe only names statements that the model has. No text of it is ever run."""
    functions = _functions_of(model) if remedies else ()
    del model  # it may be large, and is to be freed as soon as it is exported
    with ExitStack() as stack:
        for function in functions:
            wanted = [remedy.way for remedy in remedies if remedy.target == function.__name__]
            if wanted and (code := _code_for(function.__code__, wanted)):
                stack.callback(setattr, function, "__code__", function.__code__)
                stack.callback(function.__globals__.pop, FLOW, None)
                function.__code__, function.__globals__[FLOW] = code, flow
        yield


def _functions_of(model: torch.nn.Module) -> set[FunctionType]:
    """Of its classes and of their Python modules, with those that a decorator hides."""
    kinds = {kind for part in model.modules() for kind in type(part).__mro__}
    found: set[FunctionType] = set()
    waiting = [value for kind in kinds - {torch.nn.Module} for value in vars(kind).values()]
    homes = (one.__globals__ for one in map(inspect.unwrap, filter(inspect.isfunction, waiting)))
    waiting += [
        value for home in {id(home): home for home in homes}.values() for value in home.values()
    ]
    for value in waiting:
        value = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        value = type(value).forward if isinstance(value, torch.nn.Module) else value
        if isinstance(value, FunctionType) and value not in found:
            found.add(value)
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # it is still empty
                    waiting.append(cell.cell_contents)
    return found


def _parsed(code: CodeType) -> ast.FunctionDef:
    lines, first = inspect.getsourcelines(code)
    function = ast.parse(textwrap.dedent("".join(lines))).body[0]
    if not isinstance(function, ast.FunctionDef):
        raise TypeError("it is a lambda or a module")
    return ast.increment_lineno(function, first - 1)


def _code_for(code: CodeType, wanted: Sequence[str]) -> CodeType | None:
    try:
        function = _parsed(code)
    except (OSError, SyntaxError, TypeError):
        return None
    if not {*map(header, ast.walk(function))} & {*wanted}:
        return None
    for text in wanted:
        rewrite(function, text)
    # Inside a function with its free variables, so that the new code fits the old closure.
    function.decorator_list = []
    module: Any = ast.parse(f"def around({', '.join(code.co_freevars)}): pass")
    module.body[0].body = [function]
    found = compile(ast.fix_missing_locations(module), code.co_filename, "exec")
    for name in ("around", function.name):
        found = next(c for c in found.co_consts if isinstance(c, CodeType) and c.co_name == name)
    return found
