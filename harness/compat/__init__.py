"""Everything that differs between torch versions or needs one of torch's private names."""

from harness.compat.eager import (
    OperatorHook,
    Rebuild,
    follows_values,
    is_script_module,
    plain_eager,
    pytree_children,
    script_arguments,
    storage_id,
    without_gradients,
    written_arguments,
)
from harness.compat.exporters import (
    FAKE_TENSOR,
    export_parameters,
    failed_stage,
    forget_earlier_exports,
    graph_of,
    has_exporter,
    legacy,
    legacy_at_work,
    legacy_lifts_programs,
    legacy_parameters,
    optimize_like_the_exporter,
    takes_axis_names,
    torchscript_switch,
)
from harness.compat.fakes import building_fake, is_fake, new_fake_mode, no_fake_constants
from harness.compat.guards import record_guards
from harness.compat.passes import optimizer_without
from harness.compat.programs import (
    as_script_module,
    capture_flat,
    dim_called,
    dim_hint,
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
from harness.compat.reuse import reused_setup
