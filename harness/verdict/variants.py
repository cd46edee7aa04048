"""The ways in which PyTorch may differ from itself. Each is another right run of the model."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from harness.core.arrays import Array
from harness.core.schema import Key


class Variant(NamedTuple):
    """`runs` is the most that one input gets."""

    name: str
    runs: int
    reason: str


# Cheapest first. `float64` is run for any difference, with two of `rounding`.
VARIANTS = BIT_WIDTH, FLOAT64, ROUNDING, UNSPECIFIED, KERNELS, NEAR_TIES = (
    Variant("bit width", 16, "Fewer bits round every value that is stored in them."),
    Variant("float64", 1, "PyTorch's own result is rounded too."),
    Variant("rounding", 8, "Another order of operations rounds each inexact result another way."),
    Variant("unspecified", 8, "PyTorch leaves some results open, such as the order of equals."),
    Variant("kernels", 6, "Other kernels keep few digits near zero, which a small slice shows."),
    Variant("near ties", 6, "A decision that is nearly tied may go either way."),
)

Run = list[Mapping[Key, Array]]  # the results of each call; it may end early


class Rerun(Protocol):
    """Other right runs on the inputs that are being judged. It gives the variants that it has."""

    @property
    def is_costly(self) -> bool: ...

    def __call__(self, variant: Variant, number: int) -> Iterable[tuple[Variant, Run]]:
        """Each run with the variant that shaped it: `rounding` may meet an `unspecified` result."""
