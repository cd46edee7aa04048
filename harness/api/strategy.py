"""`input_strategy`: the generator of inputs, for users' own Hypothesis tests."""

from typing import Any

from hypothesis import assume
from hypothesis import strategies as st

from harness.core.threads import one_at_a_time
from harness.model.case import Case
from harness.model.copying import Copier
from harness.pipeline.options import check_case
from harness.reference.generate.space import Space
from harness.reference.trials import Reference

Inputs = tuple[tuple[Any, ...], dict[str, Any]]


@one_at_a_time()
def input_strategy(case: Case, extreme: bool = False) -> st.SearchStrategy[Inputs]:
    """A Hypothesis strategy of `(args, kwargs)` that the eager model accepts.

    Args:
        case: Its example, axes and domains say what to draw. The tensors are new each time.
        extreme: Also NaN, infinity, empty tensors and magnitudes far from the example's.
    """
    check_case(case)
    reference = Reference(case, seed=0)
    space, runner = Space(reference), reference.runner()
    swept = [plan[0] for plan in space.sweep]
    recipes = space.recipes(extreme) | (st.sampled_from(swept) if swept else st.nothing())
    own = {
        name: st.lists(profile.strategy, min_size=1, max_size=8)
        for name, profile in space.profiles.items()
        if profile.kind == "drawn"
    }

    @st.composite
    def inputs(draw: st.DrawFn) -> Inputs:
        call = space.render(draw(recipes), draw(st.fixed_dictionaries(own)))
        assume(extreme or space.why_extreme([call]) is None)
        with one_at_a_time():
            assume(reference.attempt([call], runner, "generated") is not None)
        call = Copier().call(call)
        return call.args, call.kwargs

    return inputs()
