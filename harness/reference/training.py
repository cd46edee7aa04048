"""Whether a model that is in training mode computes something else than after `eval()`."""

from harness.core.errors import UsageError
from harness.model.behaviour import Behaviour, observe
from harness.model.loading import Model
from harness.reference.randomness import agree
from harness.reference.runs import Runner


def check_mode(model: Model, behaviour: Behaviour) -> None:
    """For a file that is to be shipped. Raises UsageError unless the case means it."""
    if what := forgotten_mode(model, behaviour):
        raise UsageError(
            f"{model.case.name}: {what}. Call model.eval(), or say that you mean it with "
            "Case(..., training=True)."
        )


def forgotten_mode(model: Model, behaviour: Behaviour) -> str | None:
    training = {n: m for n, m in model.module.named_modules() if getattr(m, "training", False)}
    if model.case.training or model.program is not None or not training:
        return None
    evaluating = model.fake() if model.is_fake else model.copy()
    try:
        evaluating.module.eval()
    except NotImplementedError:  # the module of an ExportedProgram has the mode of its capture
        return None
    where = "the model is" if "" in training else f"the submodule {next(iter(training))!r} is"
    words = f"{where} in training mode, which changes its results"
    return words if _differs(model, behaviour, evaluating) else None


def _differs(model: Model, behaviour: Behaviour, evaluating: Model) -> bool:
    try:
        other = observe(evaluating)
    except UsageError:
        return True
    sides = (model, behaviour), (evaluating, other)
    ours, theirs = ((b.output_types, b.written, b.work.may_draw) for _, b in sides)
    if model.is_fake:  # it has no values, so any other operator counts
        return ours != theirs or behaviour.work != other.work
    return ours != theirs or not agree(*(Runner(m, b).run([m.call])[0] for m, b in sides))
