"""Watching and switching off the parts of onnxscript's optimizer, which has no option for it."""

import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import onnx_ir as ir

RULE = "the rewrite rule"


@contextmanager
def optimizer_without(parts: Collection[str]) -> Iterator[list[str]]:
    """Yields the rules, and after the block the passes too, that changed the graph or raised."""
    from onnxscript.rewriter import pattern

    fired: list[str] = []
    passes: dict[str, None] = {}
    run_pass, try_rule = ir.passes.PassBase.__call__, pattern.RewriteRule.try_rewrite

    def call(self: Any, given: Any, /) -> Any:
        name = type(self).__name__
        if name in parts:
            return ir.passes.PassResult(getattr(given, "model", given), modified=False)
        try:
            result = run_pass(self, given)
        except Exception:
            passes.update({} if isinstance(self, ir.passes.Sequential) else {name: None})
            raise
        if result.modified and not isinstance(self, ir.passes.Sequential):
            passes[name] = None
        return result

    def try_rewrite(self: Any, model: Any, graph: Any, node: Any, **options: Any) -> Any:
        if parts and _name_of(self) in parts:
            return None
        try:
            result = try_rule(self, model, graph, node, **options)
        except Exception:
            fired.append(_name_of(self))
            raise
        if result is not None and _name_of(self) not in fired:
            fired.append(_name_of(self))
        return result

    with (
        mock.patch.object(ir.passes.PassBase, "__call__", call),
        mock.patch.object(pattern.RewriteRule, "try_rewrite", try_rewrite),
    ):
        yield fired
    fired += passes


_names: dict[int, str] = {}


def _name_of(rule: Any) -> str:
    """Some rules have no name, only the variable that holds them or their commuted twin."""
    if rule.name:
        return f"{RULE} {rule.name}"
    replacement = id(rule._replacement_pattern)
    if replacement not in _names:
        modules = [m for name, m in list(sys.modules.items()) if name.startswith("onnxscript.rew")]
        holders = (
            variable
            for module in modules
            for variable, value in vars(module).items()
            if isinstance(value, type(rule)) and id(value._replacement_pattern) == replacement
        )
        _names[replacement] = f"{RULE} {next(holders, 'with no name')}"
    return _names[replacement]
