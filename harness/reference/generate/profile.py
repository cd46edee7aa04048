"""What the example says about one input: its kind, its range, and what would be extreme for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch

from harness.core.arrays import Array
from harness.core.errors import UsageError, unknown
from harness.model.loading import Model
from harness.model.slots import is_dense
from harness.model.tensors import as_tensor
from harness.reference.masks import mask_states
from harness.reference.trials import Reference
from harness.verdict.constants import FAINT, REACH, USUAL_FLOAT, USUAL_INTEGER

Kind = Literal["float", "integer", "mask", "fixed", "drawn"]

HUGE = "magnitudes far above the example's"
NOT_FINITE, EMPTY, BLANK = "NaN or infinity", "an empty tensor", "a sequence with no token"
TINY = "magnitudes far below the example's"
_LEAST_SIDE = 128  # of a picture that is too costly for every pattern


@dataclass(frozen=True)
class Profile:
    """`values` are the example's finite ones. `order` is 1 or -1 if its rows are sorted.

    `bounds` is the user's range and `strategy` their Hypothesis strategy. A mask has the two
    values `on` and `off`; if it `pads_tokens`, it marks which ids of another input are real.
    """

    name: str
    kind: Kind
    example: torch.Tensor
    values: Array
    scalars: tuple[float, ...] = ()
    table_rows: int = 0
    order: int = 0
    last: int | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)
    strategy: Any = None
    on: float = 1
    off: float = 0
    pads_tokens: bool = False

    @property
    def magnitude(self) -> float:
        return float(np.abs(self.values).max(initial=0)) or 1.0

    @property
    def is_picture(self) -> bool:
        """A batch of large ones, whose range the case gives."""
        shape, has_range = self.example.shape, math.isfinite(self.bounds[1] - self.bounds[0])
        is_shaped = len(shape) == 4 and shape[1] in (1, 3) and min(shape[2:]) >= _LEAST_SIDE
        return is_shaped and has_range and self.example.is_floating_point() and bool(shape[0])

    @property
    def reach(self) -> float:
        """The largest magnitude that is still plausible."""
        if all(map(math.isfinite, self.bounds)):
            return max(map(abs, self.bounds))
        if self.kind == "integer":
            return max(REACH * self.magnitude, USUAL_INTEGER, self.table_rows)
        return max(REACH * self.magnitude, USUAL_FLOAT if self.magnitude >= FAINT else 0)

    def conform(self, array: Array) -> torch.Tensor:
        """A tensor like the example, within the user's range, and as sorted as the example."""
        dtype, (low, high) = self.example.dtype, self.bounds
        if self.kind == "integer":
            # The smallest integer divided by -1 would end the process that runs PyTorch.
            limits = torch.iinfo(dtype)
            low, high = max(low, limits.min + (limits.min < 0)), min(high, limits.max)
            array = np.clip(array, math.ceil(low), min(math.floor(high), 2**62)).astype(np.int64)
        elif self.bounds != Profile.bounds:
            array = np.clip(np.nan_to_num(array), *_inward(low, high, dtype))
        if self.order and array.size:
            array = np.sort(array)[..., :: self.order]
            if self.last is not None:
                array = np.minimum(array, self.last)
                array[..., -1] = self.last
        return as_tensor(np.asarray(array), self.example)

    def why_extreme(self, tensor: torch.Tensor) -> str | None:
        """None if a user could well meet this value."""
        if not tensor.numel():
            return EMPTY if self.example.numel() else None
        if self.kind in ("fixed", "drawn") or tensor is self.example:
            return None
        array = as_numbers(tensor)
        if self.kind == "mask":
            if not np.isin(array, (self.on, self.off)).all():
                return "other values than the mask's two"
            is_blank = self.pads_tokens and (array == self.off).all(-1).any()
            return BLANK if is_blank else None
        if not np.isfinite(array).all():
            return NOT_FINITE
        largest = np.abs(array).max()
        if largest > self.reach:
            return HUGE
        return TINY if self.kind == "float" and 0 < largest < self.magnitude * FAINT**2 else None

    def flips_sign(self, tensor: torch.Tensor) -> bool:
        is_positive = self.kind == "float" and self.values.min(initial=0) >= 0
        return is_positive and bool((as_numbers(tensor) < 0).any())


def as_numbers(tensor: torch.Tensor) -> Array:
    """Complex values get a last axis of 2."""
    tensor = tensor.detach().cpu().resolve_conj()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor.to(
        torch.float64 if tensor.is_floating_point() else torch.int64, copy=True
    ).numpy()


def profiles_of(reference: Reference) -> dict[str, Profile]:
    model = reference.model
    tensors, domains = model.call.tensors(), _domains(model)
    scalars = tuple(sorted(reference.behaviour.work.scalars))
    profiles = {
        name: _profile(name, [tensor, *(call.tensors()[name] for call in reference.samples)])
        for name, tensor in tensors.items()
    }
    ids = [tensors[name].shape for name, found in profiles.items() if found.kind == "integer"]
    work = reference.behaviour.work
    may_need_order = work.needs_order or work.may_draw or not work.operators
    for name, found in profiles.items():
        if found.kind == "float" and not may_need_order:  # as an example made by `linspace`
            found = replace(found, order=0)
        found = replace(found, scalars=scalars, pads_tokens=found.example.shape in ids)
        found = replace(found, table_rows=work.table_rows.get(name, 0))
        if found.order > 0 and found.kind == "integer":
            # Offsets that end at the length of another input.
            lengths = {len(t) for other, t in tensors.items() if other != name and t.dim() == 1}
            last = int(found.values.max())
            found = replace(found, last=last if last in lengths else None)
        profiles[name] = _with_domain(found, domains[name], model) if name in domains else found
    return profiles


def _profile(name: str, tensors: Sequence[torch.Tensor]) -> Profile:
    example = tensors[0]
    if not is_dense(example):
        return Profile(name, "fixed", example, np.zeros(0))
    arrays = list(map(as_numbers, tensors))
    everything = np.concatenate([array.ravel() for array in arrays])
    values = everything[np.isfinite(everything)]
    if states := mask_states(name, example, everything):
        return Profile(name, "mask", example, values, on=states[0], off=states[1])
    is_float = example.is_floating_point() or example.is_complex()
    orders = {_order(array, 4 if is_float else 2) for array in arrays}
    order = orders.pop() if len(orders) == 1 and not example.is_complex() else 0
    return Profile(name, "float" if is_float else "integer", example, values, order=order)


def _order(array: Array, least: int) -> int:
    """Too few floats are sorted by chance."""
    if not array.ndim or array.size < least or not np.isfinite(array).all():
        return 0
    steps = np.diff(array)
    return int((steps >= 0).all()) - int((steps <= 0).all())


def _inward(low: float, high: float, dtype: torch.dtype) -> tuple[float, float]:
    """Bounds that the dtype can hold, so that rounding to it cannot cross them."""
    wanted = torch.tensor([low, high], dtype=torch.float64)
    held = wanted.to(dtype.to_real())
    crossed = (held.double() - wanted) * torch.tensor([1, -1]) < 0
    inside = torch.where(crossed, torch.nextafter(held, held.flip(0)), held)
    return float(inside[0]), float(inside[1])


def _domains(model: Model) -> dict[str, Any]:
    """By an input's path, its graph name, or the name of a container of inputs."""
    tensors = model.call.tensors()
    domains: dict[str, Any] = {}
    for key, domain in model.case.domains.items():
        names = [n for n in tensors if key in (n, model.input_names[n]) or n.startswith(f"{key}.")]
        if not names:
            raise UsageError(f"{model.case.name}: domains: {unknown('input', key, tensors)}")
        domains |= dict.fromkeys(names, domain)
    return domains


def _with_domain(profile: Profile, domain: Any, model: Model) -> Profile:
    from hypothesis.strategies import SearchStrategy

    place = f"{model.case.name}: domains[{profile.name!r}]"
    if domain is None:
        return replace(profile, kind="fixed")
    if isinstance(domain, SearchStrategy):
        return replace(profile, kind="drawn", strategy=domain, order=0)
    match domain:
        case (int() | float() as low, int() | float() as high) if low <= high:
            pass
        case _:
            raise UsageError(
                f"{place} must be (low, high), a Hypothesis strategy or None; got {domain!r}."
            )
    if profile.example.dtype == torch.bool:
        raise UsageError(f"{place}: a boolean input has no range. Give a strategy, or None.")
    is_float = profile.example.is_floating_point() or profile.example.is_complex()
    if not (
        (profile.values >= low - abs(low) / 128) & (profile.values <= high + abs(high) / 128)
    ).all():
        raise UsageError(
            f"{place} is {domain!r}, but the example goes from {profile.values.min():g} to "
            f"{profile.values.max():g}."
        )
    return replace(profile, kind="float" if is_float else "integer", bounds=(low, high))
