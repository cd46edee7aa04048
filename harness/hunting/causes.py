"""What makes two faults one, and which of them only say "not supported".

Upstream errors have no codes, so here their texts are read.
"""

import re
from contextlib import suppress

import numpy as np

from harness.core.wording import name_of
from harness.exporters.internals.optimizer import RULE
from harness.hunting.judging import Fault
from harness.hunting.store.entry import RUNTIME, Cause, Symptom, of_any_rank
from harness.hunting.store.likeness import error_words
from harness.model.tensors import view_as_array
from harness.sources.programs.cutting import Cutter, replay
from harness.sources.programs.program import Program
from harness.verdict.hunts import Wrong

_REFUSAL = re.compile(
    r"not (yet |currently )?(supported|implemented)|unsupported|only support"
    r"|n[o']t (currently )?support"
    r"|No ONNX function found|NotImplemented|data-dependent|is not a registered function"
    r"|was added in version|supports only|no adapter|unexpected tensor scalar type"
    r"|SymbolicValueError|embedding_bag with|must be non-None"
    r"|Unknown number type|KeyError: torch\.|scale must be greater than 0",
    re.IGNORECASE,
)
_TYPE_ERROR = re.compile("has unsupported type|Type Error")
_NO_SUCH_TYPE = re.compile(r"typestr: T\d?, has unsupported type: tensor\((\w+)\)")
_TWO_TYPES = re.compile("has inconsistent type|bound to different types")
_AXIS = re.compile(
    r"scalar|\[0,-1\]|\baxis\b|\brank\b|\bdim\b|index out of range|input_shape\.size", re.IGNORECASE
)
_HALVED_SIZE = re.compile(r" // (-?\d+)\)")
_FLOAT32 = 1e-6
SYMPTOMS: dict[str, Symptom] = {
    **dict.fromkeys(("value", "shape"), "wrong-result"),
    "dtype": "wrong-dtype",
    **dict.fromkeys(("invalid-model", "load-error"), "invalid-file"),
    "run-error": "run-error",
    "export-error": "export-error",
    "crash": "crash",
    "timeout": "hang",
}


def symptom_of(fault: Fault) -> Symptom:
    return SYMPTOMS[fault.finding.code]


def only_lacks_support(fault: Fault) -> bool:
    finding = fault.finding
    if fault.job.graph_pass:
        return False
    if finding.cause in ("no-kernel", "too-new", "axis-fixed") or finding.subject == "opset":
        return True
    if finding.code == "export-error" and finding.stage == "capture":
        return True
    is_loud = finding.code in ("export-error", "load-error", "run-error")
    is_refusal = _REFUSAL.search(finding.headline) and not _TYPE_ERROR.search(finding.headline)
    return is_loud and bool(is_refusal)


def gist(fault: Fault) -> str:
    """What a smaller program must keep for its fault to be the same one."""
    if fault.wrong or fault.finding.cause == "died":
        return symptom_of(fault)
    return f"{fault.finding.code} {error_words(fault.finding.headline)[:200]}"


def glance(fault: Fault) -> str | None:
    """Known before any shrinking. Two faults with the same one are taken to have one cause."""
    details = fault.finding.diagnosis
    where = (details.culprit or details.operator) if details else None
    if not where and len({*fault.program.operators}) == 1:
        where = fault.program.operators[0]
    if fault.wrong and not where:
        return None
    return f"{_exporter(fault)} {fault.finding.stage} {where} {gist(fault)}"


def cause_of(fault: Fault) -> Cause:
    """Of a fault that is shrunk and diagnosed. In doubt, two faults get one cause."""
    finding, job, symptom = fault.finding, fault.job, symptom_of(fault)
    culprit = finding.diagnosis.culprit if finding.diagnosis else None
    nodes = fault.file.graph.node if fault.file else ()
    node = next((node.op_type for node in nodes if node.name == finding.node), None)
    if job.graph_pass:
        return Cause(name_of(job.graph_pass), "optimize", symptom, node or _operator(fault))
    if other := job.providers[0].other:  # whose faults count only where onnxruntime is right
        provider = job.providers[0]
        subject = other.package + f" {provider.device}" * (provider.device != other.devices[0])
        if symptom == "wrong-dtype" and fault.wrong:  # it has one for all operators
            node = f"a result of {fault.wrong.expected.value.dtype}"
        elif shared := _shared_by_a_runtime(fault):
            node = shared
        return Cause(subject, "runtime", symptom, node or _operator(fault))
    if finding.stage in ("runtime", "runtime-opt"):
        provider = job.providers[0]
        subject = RUNTIME if provider.name == "cpu" else f"{RUNTIME} {provider.name}"
        return Cause(subject, finding.stage, symptom, culprit or node or _operator(fault))
    if finding.stage == "optimize" and culprit and culprit.startswith(RULE):
        return Cause(_exporter(fault), "optimize", symptom, culprit.rpartition(" ")[2])
    computes_a_size = any(_HALVED_SIZE.search(step.code) for step in fault.program.steps)
    if finding.stage == "capture" and fault.wrong and computes_a_size:
        return Cause(_exporter(fault), "capture", symptom, "a computed size")  # which is frozen
    if shared := _shared_flaw(fault):
        return Cause(_exporter(fault), "translate", symptom, shared)
    stage = finding.stage if finding.stage in ("capture", "optimize") else "translate"
    return Cause(_exporter(fault), stage, symptom, _operator(fault))


def _shared_flaw(fault: Fault) -> str | None:
    """One that an exporter has for many operators at once."""
    program, headline = fault.program, fault.finding.headline
    if fault.job.exporter == "torchscript" and len(program.steps) > 1 and Cutter(program).writes:
        return "a write in place"
    if shared := _with_float32s_digits(fault):
        return shared
    if fault.wrong and _truncates_a_size(program, fault.wrong):
        return "floor_divide"
    if refused := _NO_SUCH_TYPE.search(headline):
        return "an operator that takes no " + re.sub(r"u?int\d+", "integer", refused[1])
    if _TWO_TYPES.search(headline):
        return "operands of two types"
    is_scalar = any(value.tensor.dim() == 0 for value in program.values[:1])
    is_refused = fault.finding.code != "export-error" or fault.job.exporter == "torchscript"
    return (
        "an axis of a 0-d tensor" if is_scalar and is_refused and _AXIS.search(headline) else None
    )


def _shared_by_a_runtime(fault: Fault) -> str | None:
    wrong, given = fault.wrong, fault.program.trigger.values()
    if not all(tensor.numel() for tensor in given):
        return "an empty tensor"
    if wrong and wrong.actual.shape != wrong.expected.value.shape and not wrong.expected.value.ndim:
        return "a 0-d result"
    return _with_float32s_digits(fault)


def _with_float32s_digits(fault: Fault) -> str | None:
    if (wrong := fault.wrong) and fault.finding.code == "value" and wrong.actual.dtype == "float64":
        scale = np.abs(np.nan_to_num(wrong.expected.value, posinf=0, neginf=0)).max()
        if wrong.is_within(_FLOAT32 * scale):
            return "float64 with the digits of float32"
    return None


def _truncates_a_size(program: Program, wrong: Wrong) -> bool:
    """Arithmetic on a size has no step of its own, so the step that reads it would be blamed."""
    rounded = program.with_code(lambda code: _HALVED_SIZE.sub(r" / \1).__trunc__()", code))
    if rounded.steps != program.steps:
        with suppress(Exception):  # the call may no longer be valid
            return wrong.is_near(view_as_array(replay(rounded, program.trigger).final[wrong.name]))
    return False


def _operator(fault: Fault) -> str:
    details, operators = fault.finding.diagnosis, fault.program.operators
    names = " ".join(dict.fromkeys(operators))
    if details and details.operator and (len(operators) > 1 or fault.job.exporter == "dynamo"):
        names = details.operator.split(".")[:2][-1].strip("_")
    return of_any_rank(fault.root or names)


def _exporter(fault: Fault) -> str:
    exporter = fault.job.exporter
    return exporter if isinstance(exporter, str) else name_of(exporter)
