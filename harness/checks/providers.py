"""What is asked of a provider other than the CPU's, beyond agreeing with PyTorch."""

from collections.abc import Callable
from dataclasses import replace

from harness.checks.outcome import Outcome
from harness.core.findings import Finding
from harness.core.providers import Provider
from harness.core.runtimes import OtherRuntime


def check_share(provider: Provider, share: float | None) -> Outcome | None:
    """onnxruntime gives the CPU whatever a provider declines, which can be the whole graph."""
    if share != 0:
        return None
    text = f"no node of this file ran on {provider.name}: onnxruntime gave them all to the CPU"
    if not provider.required:
        return Outcome(skipped=text, provider_share=0.0, is_asked=False)
    finding = Finding("provider", provider.name, text, cause="no-node-ran")
    return Outcome([finding], provider_share=0.0)


def compare_with_cpu(outcome: Outcome, on_cpu: Outcome) -> Outcome:
    """Tell a fault of the provider from a fault of the file."""
    shared = {error.identity for error in on_cpu.errors}
    failed = (on_cpu.evidence.get(error) for error in on_cpu.errors)
    wrong_on = {id(seen.run.trial.call) for seen in failed if seen and seen.run.failure}

    def attribute(finding: Finding) -> Finding:
        if finding.severity != "error":
            return finding
        if finding.identity in shared:
            return finding.with_rows(cpu="has this bug too")
        if on_cpu.margin is None and not on_cpu.examples:
            return finding.with_rows(cpu="cannot run this file")
        if (seen := outcome.evidence.get(finding)) and id(seen.run.trial.call) in wrong_on:
            return finding.with_rows(cpu="cannot run this input")
        return replace(finding, stage="runtime").with_rows(
            cpu="is right here, so the provider is to blame"
        )

    if shared and not outcome.errors:
        outcome.notes.append("agrees with PyTorch, where the CPU provider does not")
    outcome.rewrite(attribute)
    return outcome


def explain_precision(
    outcome: Outcome, runtime: OtherRuntime, chosen: str, in_float32: Callable[[], Outcome]
) -> None:
    """For a runtime that computes float32 in fewer bits unless it is told otherwise."""
    fact = f"{runtime.title} computes float32 in {chosen} on this device"
    flag = ",".join(f"{key}={value}" for key, value in runtime.exact.items())
    setting = f"{runtime.exact_as}, which is --runtime {runtime.name}:{flag} here"
    left = {error.identity for error in in_float32().errors} if outcome.errors else set()

    def explain(finding: Finding) -> Finding:
        if finding.severity != "error" or finding.code not in ("value", "shape", "state"):
            return finding
        if finding.identity in left:
            return finding.with_rows(precision=f"{fact}; it is also wrong with {setting}")
        return replace(finding, cause="lower-precision", stage="runtime").with_rows(
            precision=f"{fact}, and is right in float32", next=f"serve it with {setting}"
        )

    outcome.notes += [fact] * (not outcome.skipped)
    outcome.rewrite(explain)
