"""One `if`, `for` or `while` as calls of `flow`, for when only the graph's inputs can decide it."""

import ast
import copy
from collections.abc import Iterable, Iterator, Sequence

FLOW = "_parity_flow"
Flow = ast.If | ast.For | ast.While
_JOINS = "torch.stack", "torch.cat", "torch.concat"


def header(statement: ast.AST) -> str | None:
    """Its first line, by which a recipe names it. None if it cannot be rewritten."""
    if not isinstance(statement, Flow):
        return None
    if isinstance(statement, ast.If):
        return (
            None
            if _has([statement], ast.Break, ast.Continue)
            else f"if {ast.unparse(statement.test)}"
        )
    if statement.orelse or _has([statement], ast.Break, ast.Continue, ast.Return):
        return None
    if isinstance(statement, ast.While):
        return f"while {ast.unparse(statement.test)}"
    counts = isinstance(statement.iter, ast.Call) and ast.unparse(statement.iter.func) == "range"
    text = f"for {ast.unparse(statement.target)} in {ast.unparse(statement.iter)}"
    return text if counts and isinstance(statement.target, ast.Name) else None


def rewrite(function: ast.FunctionDef, wanted: str) -> None:
    """Each of its statements with this header."""
    blocks = [
        block
        for node in ast.walk(function)
        for field in ("body", "orelse")
        if isinstance(block := getattr(node, field, None), list)
    ]
    for block in reversed(blocks):  # the inner ones first, since the outer ones are copied
        for place, statement in reversed([*enumerate(block)]):
            if header(statement) == wanted:
                block[place : place + 1] = _rewritten(statement, block[place + 1 :])
    for node in ast.walk(function):
        is_join = isinstance(node, ast.Call) and ast.unparse(node.func) in _JOINS
        if is_join and isinstance(node, ast.Call) and wanted.startswith("for"):
            node.args, node.func = [node.func, *node.args], _expression(f"{FLOW}.joined")


def _rewritten(statement: Flow, rest: list[ast.stmt]) -> list[ast.stmt]:
    if isinstance(statement, ast.If):
        lines = _branch(statement, rest)
    else:
        lines = _counted(statement) if isinstance(statement, ast.For) else _repeated(statement)
    made = ast.parse("\n".join(lines)).body
    for node in (node for one in made for node in ast.walk(one)):
        ast.copy_location(node, statement)
    return made


def _branch(statement: ast.If, rest: list[ast.stmt]) -> list[str]:
    sides = [statement.body, statement.orelse]
    plain = ast.If(_expression("_test"), *sides)
    start = [f"_test = {_test(statement.test)}", f"if not {FLOW}.is_open(_test):", *_lines([plain])]
    if kept := [side for side in sides if any(isinstance(one, ast.Raise) for one in side)]:
        # A check of the input, which no graph makes.
        return [*start, "else:", *_lines(sides[kept[0] is sides[0]])]
    returns = _has([statement], ast.Return)
    sides = [side + rest * returns for side in sides]
    names = _assigned([one for side in sides for one in side])
    ending = "None" if returns else _packed(names)
    return [
        *start,
        "else:",
        *_indented(_function("_yes", names, sides[0], ending)),
        *_indented(_function("_no", names, sides[1], ending)),
        f"    {'return' if returns else _packed(names) + ' ='} "
        f"{FLOW}.branch(_test, _yes, _no, {_start(names)})",
    ]


def _counted(statement: ast.For) -> list[str]:
    assert isinstance(statement.iter, ast.Call)
    index, bounds = ast.unparse(statement.target), ", ".join(map(ast.unparse, statement.iter.args))
    body, lists = list[ast.stmt](), list[str]()
    for one in copy.deepcopy(statement.body):
        match one:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [item])):
                one = ast.parse(f"_item{len(lists)} = {ast.unparse(item)}").body[0]
                lists.append(name)
        body.append(_Indexing(index).visit(one))
    names = [name for name in _assigned(body) if not name.startswith("_item")]
    items = [f"_item{number}" for number in range(len(lists))]
    results = _packed([*names, *items])
    return [
        f"if not {FLOW}.is_open({bounds}):",
        *_lines([statement]),
        "else:",
        *_indented(_function("_body", [index, *names], body, results)),
        f"    {results} = {FLOW}.counted([{bounds}], _body, {_start(names)}, {len(lists)})",
        *(f"    {name}.append({item})" for name, item in zip(lists, items, strict=True)),
    ]


def _repeated(statement: ast.While) -> list[str]:
    names = _assigned(statement.body)
    return [
        *_function("_goes_on", names, [], _test(statement.test)),
        *_function("_body", names, statement.body, _packed(names)),
        f"{_packed(names)} = {FLOW}.repeated(_goes_on, _body, {_start(names)})",
    ]


class _Indexing(ast.NodeTransformer):
    """`x[:, i]` and `x[:, i] = y`, where `i` is now a tensor."""

    def __init__(self, index: str) -> None:
        self._index = index

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = self.visit(node.value)
        match node.targets:
            case [ast.Subscript(ast.Name(name)) as target] if place := self._place(target):
                text = f"{name} = {FLOW}.put({name}, {place}, {ast.unparse(node.value)})"
                return ast.parse(text).body[0]
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        place = self._place(node) if isinstance(node.ctx, ast.Load) else None
        return _expression(f"{FLOW}.taken({ast.unparse(node.value)}, {place})") if place else node

    def _place(self, node: ast.Subscript) -> str | None:
        keys = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        texts = [*map(_key, keys)]
        for number, key in enumerate(keys):
            if self._index in _names(key) and not isinstance(key, ast.Slice):
                return f"{_packed(texts[:number])}, {texts[number]}, {_packed(texts[number + 1 :])}"
        return None


def _key(key: ast.expr) -> str:
    if not isinstance(key, ast.Slice):
        return ast.unparse(key)
    bounds = (ast.unparse(bound) if bound else "None" for bound in (key.lower, key.upper, key.step))
    return f"slice({', '.join(bounds)})"


def _test(test: ast.expr) -> str:
    """`and`, `or` and `not` would ask a tensor for its value."""
    if isinstance(test, ast.BoolOp):
        parts = ", ".join(f"lambda: {_test(value)}" for value in test.values)
        return f"{FLOW}.{'both' if isinstance(test.op, ast.And) else 'either'}({parts})"
    is_negation = isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)
    return f"{FLOW}.negated({_test(test.operand)})" if is_negation else f"({ast.unparse(test)})"  # type: ignore[attr-defined]


def _assigned(block: Sequence[ast.stmt]) -> list[str]:
    """With those that it changes in place."""
    nodes = [node for one in block for node in ast.walk(one)]
    stored = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    roots = (node.value if isinstance(node, ast.Subscript) else node for node in stored)
    return sorted({root.id for root in roots if isinstance(root, ast.Name)})


def _names(node: ast.AST) -> set[str]:
    return {one.id for one in ast.walk(node) if isinstance(one, ast.Name)}


def _has(block: Sequence[ast.stmt], *kinds: type) -> bool:
    def own(node: ast.AST) -> Iterator[ast.AST]:
        for child in ast.iter_child_nodes(node):
            yield from () if isinstance(child, ast.FunctionDef) else (child, *own(child))

    return any(isinstance(node, kinds) for one in block for node in own(one))


def _function(name: str, names: Sequence[str], body: Sequence[ast.stmt], result: str) -> list[str]:
    return [f"def {name}({', '.join(names)}):", *_lines(body), f"    return {result}"]


def _start(names: Sequence[str]) -> str:
    return f"{FLOW}.values(locals(), {names!r})"


def _packed(texts: Iterable[str]) -> str:
    return f"({''.join(f'{text}, ' for text in texts)})"


def _lines(block: Sequence[ast.stmt]) -> list[str]:
    return _indented([line for one in block for line in ast.unparse(one).splitlines()] or ["pass"])


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body
