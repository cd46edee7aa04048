"""The remedies that a check can suggest without trying them."""

from harness.model.behaviour import Behaviour

LIFT = 'export with lift="state", and feed the new value back on the next call'
STALE_STATE = 'the file may hold the state as the export left it: try lift="state"'
EVAL = 'a norm is in training mode: call model.eval(), or export with lift="state"'


def for_training(behaviour: Behaviour) -> str | None:
    """The usual reason why a model has state is a forgotten `eval()`."""
    return EVAL if any(key.source.endswith("running_var") for key in behaviour.written) else None
