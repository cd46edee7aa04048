"""What differs between torch versions, or needs a private name that may go."""

from harness.model.compat.eager import (
    OperatorHook,
    Rebuild,
    draws_noise,
    follows_values,
    is_control_flow,
    is_script_module,
    named_arguments,
    plain_eager,
    pytree_children,
    rounds_to_steps,
    script_arguments,
    short_name,
    storage_id,
    version_of,
    without_gradients,
    without_hooks,
    written_arguments,
)
from harness.model.compat.fakes import (
    FAKE_TENSOR,
    building_fake,
    is_fake,
    new_fake_mode,
    no_fake_constants,
)
from harness.model.compat.guards import record_guards
from harness.model.compat.programs import (
    as_script_module,
    capture_flat,
    dim_called,
    dim_hint,
    has_symbols,
    is_dim,
    map_program_tensors,
    program_input_sizes,
    program_inputs,
    program_keywords,
    program_module,
    program_tensors,
    script_returns_dict,
    script_to_program,
)
from harness.model.compat.symbols import arithmetic_once
