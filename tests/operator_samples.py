"""torch's own samples of its operators, as cases."""

import copy

import torch
from torch.utils import _pytree

from harness import Case
from harness.model.compat.samples import own_tests


def operators():
    return own_tests()[0]


class Operator(torch.nn.Module):
    def __init__(self, function, leaves, spec):
        super().__init__()
        constants = [None if torch.is_tensor(leaf) else [leaf] for leaf in leaves]

        def call(tensors):
            rest = iter(tensors)
            filled = [constant[0] if constant else next(rest) for constant in constants]
            args, kwargs = _pytree.tree_unflatten(filled, spec)
            return function(*args, **kwargs)

        self.call = call

    def forward(self, *tensors):
        return self.call(tensors)


def samples_of(name, dtype=None):
    """In float32, or else the first of a few other dtypes that the operator takes."""
    op = operators()[name]
    dtypes = [dtype] if dtype else [torch.float32, torch.int64, torch.bool, torch.complex64]
    dtype = next((d for d in dtypes if op.supports_dtype(d, "cpu")), None)
    torch.manual_seed(0)
    return [] if dtype is None else list(op.sample_inputs("cpu", dtype))


def case_of(name, sample):
    leaves, spec = _pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    tensors = tuple(leaf.detach() for leaf in leaves if torch.is_tensor(leaf))
    return Case(Operator(operators()[name].op, leaves, spec), tensors, name=name)


def usual_case(name):
    """The first sample with several elements in its input and some in its result, if any."""

    def has_result(sample):
        try:
            with torch.no_grad():
                args, kwargs = copy.deepcopy(((sample.input, *sample.args), sample.kwargs))
                results = _pytree.tree_leaves(operators()[name].op(*args, **kwargs))
        except Exception:
            return False
        return any(not torch.is_tensor(result) or result.numel() for result in results)

    samples = samples_of(name)
    full = [s for s in samples if torch.is_tensor(s.input) and s.input.numel() > 1]
    sample = next(filter(has_result, full + samples), samples[0] if samples else None)
    return sample and case_of(name, sample)
