"""Which pass of an optimizer does the harm: the first without which the fault is gone."""

import re
from collections.abc import Callable
from dataclasses import replace

from harness.artifact.file import Artifact
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import save_graph
from harness.diagnose.symptom import Symptom
from harness.diagnose.workbench import Workbench
from harness.exporters.dispatch import exporter_at_work
from harness.exporters.internals.optimizer import optimizer_without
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


def exporter_pass(bench: Workbench, is_right: Callable[[Artifact], bool]) -> str | None:
    optimizer = bench.optimizer
    if optimizer is None or (optimize := optimizer.run) is None:
        return optimizer.name if optimizer else None
    if (plain := bench.unoptimised().artifact) is None:
        return None

    def optimised(without: str | None) -> tuple[Artifact | None, list[str]]:
        bench.seconds_left()
        graph, path = load_graph(plain.path), bench.new_path()
        with optimizer_without(without) as parts:
            try:
                with exporter_at_work():
                    optimize(graph)
                    save_graph(graph, path)
            except Exception:
                return None, parts
        return replace(plain, path=path), parts

    for part in optimised(None)[1]:
        file, _ = optimised(part)
        if file is not None:
            if is_right(file):
                return part
            for written in file.path.parent.iterdir():
                written.unlink()
    return None
