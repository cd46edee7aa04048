"""What a trace of the model freezes: numbers that left their tensors, and branches."""

import re
import warnings
from contextlib import suppress

import torch

from harness.core.wording import listed, short_path
from harness.diagnose.culprit import NOT_THE_USERS
from harness.exporters.quiet import quiet
from harness.exporters.wrapper import Wrapper
from harness.model import compat
from harness.model.isolation import isolated
from harness.reference.trials import Reference

_CALLS = {
    "Python integer": "int()",
    "Python list": "tolist()",
    "Python number": "item()",
    "Python float": "float()",
    "NumPy array": "numpy()",
    "Using len": "len()",
    "Iterating over": "a loop over a tensor",
}


def frozen_numbers(reference: Reference) -> str | None:
    """The tracer knows these lines, whichever exporter made the file."""
    wrapper = Wrapper(reference.model.copy(), reference.behaviour, None)
    with isolated(), quiet(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", torch.jit.TracerWarning)
        with compat.without_gradients(), suppress(Exception):
            compat.as_script_module(wrapper.module, wrapper.args)
    places = dict.fromkeys(
        f"{_CALLS[found[0]]} at {short_path(warning.filename)}:{warning.lineno}"
        for warning in caught
        if not warning.filename.startswith(NOT_THE_USERS)
        if (found := re.search("|".join(_CALLS), str(warning.message)))
    )
    return f"a value of the example is kept by {listed(places, 3)}" if places else None
