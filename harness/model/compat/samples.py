"""The operators and modules of torch's own tests."""

import functools
from typing import Any

import torch

from harness.core.errors import UsageError
from harness.model.isolation import isolated


@functools.cache
def own_tests() -> tuple[dict[str, Any], dict[str, Any]]:
    """Each OpInfo and ModuleInfo by name."""
    backends: Any = torch.backends
    try:
        # The import seeds every generator, and locks the switches of torch.backends.
        with isolated(), getattr(backends, "__allow_nonbracketed_mutation")():
            from torch.testing._internal.common_methods_invocations import op_db
            from torch.testing._internal.common_modules import module_db
    except ImportError as error:
        raise UsageError(
            f"torch's own samples need {error.name}: pip install 'onnx-parity[hunt]'."
        ) from None
    operators = {".".join(filter(None, (op.name, op.variant_test_name))): op for op in op_db}
    return operators, {module.name: module for module in module_db}
