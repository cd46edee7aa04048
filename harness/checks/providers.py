"""What is asked of a provider other than the CPU's, beyond agreeing with PyTorch."""

from dataclasses import replace

from harness.checks.outcome import Outcome
from harness.core.findings import Finding
from harness.core.wording import message


def check_share(provider: str, share: float | None) -> Outcome | None:
    """onnxruntime gives the CPU whatever a provider declines, which can be the whole graph."""
    if share != 0:
        return None
    text = f"no node of this file ran on {provider}: onnxruntime gave them all to the CPU"
    return Outcome([Finding("provider", provider, text)], provider_share=0.0)


def compare_with_cpu(outcome: Outcome, on_cpu: Outcome) -> Outcome:
    """Tell a fault of the provider from a fault of the file."""
    shared = {(f.code, f.subject) for f in on_cpu.findings if f.severity == "error"}
    cpu_ran = on_cpu.margin is not None or bool(on_cpu.examples)

    def attribute(finding: Finding) -> Finding:
        if finding.severity != "error":
            return finding
        if (finding.code, finding.subject) in shared:
            return replace(finding, message=message(finding.message, cpu="has this fault too"))
        if not cpu_ran:
            return replace(finding, message=message(finding.message, cpu="cannot run this file"))
        text = message(finding.message, cpu="is right here, so the provider is at fault")
        return replace(finding, message=text, stage="runtime")

    notes = list(outcome.notes)
    if shared and not any(finding.severity == "error" for finding in outcome.findings):
        notes.append("agrees with PyTorch, where the CPU provider does not")
    evidence = {attribute(finding): seen for finding, seen in outcome.evidence.items()}
    findings = list(map(attribute, outcome.findings))
    return replace(outcome, findings=findings, notes=notes, evidence=evidence)
