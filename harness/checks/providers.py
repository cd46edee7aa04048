"""What is asked of a provider other than the CPU's, beyond agreeing with PyTorch."""

from dataclasses import replace

from harness.checks.outcome import Outcome
from harness.core.findings import Finding
from harness.core.providers import Provider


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

    def attribute(finding: Finding) -> Finding:
        if finding.severity != "error":
            return finding
        if finding.identity in shared:
            return finding.with_rows(cpu="has this fault too")
        if on_cpu.margin is None and not on_cpu.examples:
            return finding.with_rows(cpu="cannot run this file")
        return replace(finding, stage="runtime").with_rows(
            cpu="is right here, so the provider is at fault"
        )

    if shared and not outcome.errors:
        outcome.notes.append("agrees with PyTorch, where the CPU provider does not")
    outcome.rewrite(attribute)
    return outcome
