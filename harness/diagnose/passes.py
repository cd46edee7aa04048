"""Which pass of an optimizer does the harm: the first without which the fault is gone."""

import re
from collections.abc import Callable
from dataclasses import replace

from harness.artifact.file import Artifact
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import save_graph
from harness.core.bisecting import fewest
from harness.core.recipe import of_kind
from harness.diagnose.context import DiagnosisContext
from harness.diagnose.symptom import Symptom
from harness.exporters.dispatch import exporter_at_work
from harness.exporters.internals.optimizer import RULE, optimizer_without
from harness.runtime.session import Tuning

# onnxruntime's log names the transformers that changed the graph, but not the rules within these.
_RULES = (
    *("EliminateIdentity", "EliminateSlice", "EliminateDropout", "UnsqueezeElimination"),
    *("ExpandElimination", "CastElimination", "CastChainElimination", "PreShapeNodeElimination"),
    *("NoopElimination", "DivMulFusion", "FuseReluClip", "GemmSumFusion", "GemmTransposeFusion"),
    *("NotWhereFusion", "ConvAddFusion", "ConvMulFusion", "ConvBNFusion", "Pad_Fusion"),
    *("MatMul_BatchNormalization_Fusion", "ClipQuantRewrite", "ReluQuantRewrite"),
)


def runtime_pass(symptom: Symptom) -> str | None:
    symptom.run(tuning=Tuning(verbose=True))
    log = symptom.backend.runtime.log()
    changed = list(dict.fromkeys(re.findall(r"GraphTransformer (\S+) modified: 1", log)))
    # A pass that breaks the load never gets to say that it changed anything.
    tried = re.findall(r"Applying graph transformer (\S+) on", log)
    for name in dict.fromkeys([*changed[::-1], *tried[-1:]]):
        if symptom.is_in(symptom.run(tuning=Tuning(disabled=(name,)))) is False:
            rules = _RULES if "RuleBased" in name else ()
            runs = ((rule, symptom.run(tuning=Tuning(disabled=(rule,)))) for rule in rules)
            return next((rule for rule, done in runs if symptom.is_in(done) is False), name)
    return None


def exporter_passes(bench: DiagnosisContext, is_right: Callable[[Artifact], bool]) -> list[str]:
    """One part of the optimizer, or the rewrite rules that must all go."""
    optimizer = bench.optimizer
    if optimizer is None or (optimize := optimizer.run) is None:
        return [optimizer.name] if optimizer and optimizer.name else []
    if (plain := bench.unoptimised().artifact) is None:
        return []
    assert bench.settings is not None
    off = [remedy.target for remedy in of_kind(bench.settings.remedies, "rule")]

    def optimised(without: list[str]) -> tuple[Artifact | None, list[str]]:
        bench.seconds_left()
        graph, path = load_graph(plain.path), bench.new_path()
        with optimizer_without([*off, *without]) as parts:
            try:
                with exporter_at_work():
                    optimize(graph)
                    save_graph(graph, path)
            except Exception:
                return None, parts
        return replace(plain, path=path), parts

    def helps(without: list[str]) -> bool:
        if (file := optimised(without)[0]) is None:
            return False
        has_helped = is_right(file)
        for written in file.path.parent.iterdir():
            written.unlink()
        return has_helped

    parts = optimised([])[1]
    rules = [part for part in parts if part.startswith(RULE)]
    if lone := next((rule for rule in rules if helps([rule])), None):
        return [lone]
    if len(rules) > 1 and helps(rules):
        return fewest(rules, helps)
    return next(([part] for part in parts if part not in rules and helps([part])), [])
