"""Work that the dynamo exporter repeats needlessly, done once. No byte of a file changes.

It is most of the time of a small export. All names used here are private, so each is looked for
first, and the exporter is left as it was when the block ends.
"""

import copy
import gc
import os
import sys
import typing
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any
from unittest import mock

import torch

from harness.exporters.quiet import quiet
from harness.model import compat

OFF_SWITCH = "ONNX_PARITY_PLAIN_EXPORT"
_NOT_SET = ("", "0", "false", "no", "off")
_OBJECTS_PER_COLLECTION = 50_000

_registries: dict[object, Any] = {}
_listings: dict[object, Any] = {}
_materialized: set[int] = set()
_preservable: dict[object, bool] = {}
_signatures: dict[object, Any] = {}


@contextmanager
def reused_setup() -> Iterator[None]:
    with ExitStack() as stack:
        list_operators = getattr(torch._C, "_dispatch_get_all_op_names", None)
        if list_operators and not is_plain_export():
            operators = len(list_operators())
            for patch in _PATCHES:
                with suppress(ImportError, AttributeError):
                    stack.enter_context(patch(operators))
            stack.enter_context(compat.arithmetic_once())
            if not gc.get_freeze_count():  # or the collector walks all of torch, again and again
                gc.freeze()
                stack.callback(gc.unfreeze)
            stack.callback(gc.set_threshold, *(thresholds := gc.get_threshold()))
            gc.set_threshold(thresholds[0] and max(thresholds[0], _OBJECTS_PER_COLLECTION))
        yield


def is_plain_export() -> bool:
    return os.environ.get(OFF_SWITCH, "").strip().lower() not in _NOT_SET


def warm_up() -> None:
    """Before a fork, whose set-up would be lost with it. The export reports what fails here."""
    with suppress(Exception), quiet(), warnings.catch_warnings(), reused_setup():
        warnings.simplefilter("ignore")
        import_module("torch.onnx._internal.exporter._compat")
        import_module("torch.onnx._internal.exporter._registration").ONNXRegistry.from_torchlib()
        import_module("torch._export.utils")._collect_all_valid_cia_ops()


def _keep_registry(operators: int) -> Any:
    """Building it parses the source of some 500 functions."""
    kind = import_module("torch.onnx._internal.exporter._registration").ONNXRegistry
    build = kind.from_torchlib

    def from_torchlib(cls: Any, *args: Any, **kwargs: Any) -> Any:
        def key() -> object:
            return build.__func__, args, tuple(kwargs.items()), operators, _translations()

        if key() not in _registries:
            built = build(*args, **kwargs)
            _registries[key()] = built  # building imports the translations
        kept = _registries[key()]
        # The exporter adds the user's own translations to what it is given.
        registry = copy.copy(kept)
        registry.functions = {target: list(found) for target, found in kept.functions.items()}
        return registry

    kind().functions.items()  # the probe: a registry that keeps them elsewhere is not copied
    return mock.patch.object(kind, "from_torchlib", classmethod(from_torchlib))


def _parse_translations_once(operators: int) -> Any:
    """For the registry of another opset, or after an import has added operators."""
    home = import_module("torch.onnx._internal.exporter._registration").onnxscript_apis
    listed = home.get_torchlib_ops

    def once() -> Any:
        if (listed, _translations()) not in _listings:
            found = listed()
            _listings[listed, _translations()] = found  # listing imports them
        return [*_listings[listed, _translations()]]

    return mock.patch.object(home, "get_torchlib_ops", once)


def _read_annotations_once(operators: int) -> Any:
    home = import_module("torch.onnx._internal.exporter._schemas")
    read = home.op_signature_from_function

    def once(function: Any, *args: Any, **kwargs: Any) -> Any:
        if not str(getattr(function, "__module__", "")).startswith("onnxscript."):
            return read(function, *args, **kwargs)
        if (key := (function, args, *kwargs.items())) not in _signatures:
            _signatures[key] = read(function, *args, **kwargs)
        return _signatures[key]

    return mock.patch.object(home, "op_signature_from_function", once)


def _translations() -> tuple[int, ...]:
    """Differs once someone has registered or replaced a translation."""
    theirs = sys.modules.get("onnxscript.function_libs.torch_lib.registration")
    ours = sys.modules.get("torch.onnx._internal.exporter._torchlib._torchlib_registry")
    groups = getattr(theirs, "default_registry", {}).values()
    functions = [function for group in groups for function in (*group.overloads, *group.complex)]
    return tuple(map(id, (*functions, *getattr(ours, "_registry", ()))))


def _list_operators_once(operators: int) -> Any:
    """The exporter looks up every composite operator again for each namespace."""
    home = import_module("torch._export.utils")
    materialize = home._materialize_cpp_cia_ops

    def once() -> None:
        if operators not in _materialized:
            materialize()
            _materialized.add(operators)

    return mock.patch.object(home, "_materialize_cpp_cia_ops", once)


def _read_schemas_once(operators: int) -> Any:
    """The exporter asks of each operator's schema again whether the operator may stay whole."""
    home = import_module("torch._export.utils")
    check = home._check_valid_to_preserve

    def once(operator: Any) -> bool:
        if (key := (operator, operators)) not in _preservable:
            _preservable[key] = check(operator)
        return _preservable[key]

    return mock.patch.object(home, "_check_valid_to_preserve", once)


def _keep_hints(operators: int) -> Any:
    """Each of some 10,000 kernels that an export registers has a type hint built, and `typing`
    keeps those where `collections.abc` does not."""
    return mock.patch.object(import_module("torch._ops"), "Callable", typing.Callable)


def _look_before_matching(operators: int) -> Any:
    """onnxscript starts to match each rewrite rule at each node, even one whose type rules it out.
    For a rule with several outputs it first indexes the whole graph."""
    kind = import_module("onnxscript.rewriter._rewrite_rule").RewriteRule
    simple = import_module("onnxscript.rewriter._matcher").SimplePatternMatcher
    import_module("onnxscript.rewriter._pattern_ir").NodePattern.op_identifier  # noqa: B018 the probe
    attempt, types = kind.try_rewrite, dict[object, str | None]()

    def looking_first(rule: Any, model: Any, graph: Any, node: Any, **options: Any) -> Any:
        if rule not in types:
            is_simple = type(matcher := getattr(rule, "_matcher", None)) is simple
            first = is_simple and matcher and matcher.pattern.output_nodes[0].op_identifier()
            types[rule] = first[1] if first else None
        may_match = types[rule] in (None, node.op_type)
        return attempt(rule, model, graph, node, **options) if may_match else None

    return mock.patch.object(kind, "try_rewrite", looking_first)


def _keep_signatures(operators: int) -> Any:
    """The translation parses an ONNX operator's schema anew for each node."""
    kind = import_module("onnx_ir.schemas").OpSignature
    parse = kind.from_op_schema

    def once(cls: Any, schema: Any) -> Any:
        if schema.domain:  # a user's own may share its name with another
            return parse(schema)
        if (key := (schema.name, schema.since_version)) not in _signatures:
            _signatures[key] = parse(schema)
        return _signatures[key]

    return mock.patch.object(kind, "from_op_schema", classmethod(once))


_PATCHES = (
    _keep_registry,
    _parse_translations_once,
    _read_annotations_once,
    _list_operators_once,
    _read_schemas_once,
    _keep_hints,
    _look_before_matching,
    _keep_signatures,
)
