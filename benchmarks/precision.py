"""Half and quantized files of pretrained models: judged, diagnosed and made.

usage: python benchmarks/precision.py right|overflow|quantize|files DIR [--trials N]

DIR keeps the exports between runs.
"""

import argparse
import random
import sys
import warnings
from pathlib import Path

import onnx
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download

sys.path.insert(0, str(Path(__file__).parents[1]))

from harness import Case, export, fix, verify
from harness.cli import main as command
from models_zoo.hub import CASES
from tests.support import converted

HUB = {case.name: case for case in CASES}
QUICK = {"providers": ["cpu"], "examples": 0, "checks": ["outputs"]}
SENTENCES = [
    "The committee will meet again on Thursday to vote on the budget.",
    "She poured the tea and sat down by the window.",
    "How do I reset my password?",
    "Prices rose by 3.2% in the year to March, the fastest pace since 2011.",
    "The goalkeeper dived to his left and pushed the ball round the post.",
    "Store in a cool, dry place, out of the reach of children.",
    "I didn't like the ending, but the first half was wonderful.",
    "Mitochondria turn the energy in food into a form that cells can use.",
    "Is there a direct train from Lyon to Geneva?",
    "The function returns None if the key is missing.",
    "Heavy snow closed the mountain pass for three days.",
    "Thanks!",
    "The tenant shall give two months' notice in writing before leaving the premises.",
    "Whisk the eggs with the sugar until pale, then fold in the flour.",
    "Nobody knew who had left the lamp burning in the tower.",
    "My order arrived late and one of the cups was broken.",
]


def exported(name, folder):
    path = folder / name / "model.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        export(HUB[name], path, "torchscript")
    return path


def right(folder, _):
    for name, case in HUB.items():
        report = verify(case, onnx=converted(exported(name, folder), "half"), providers=["cpu"])
        figures = [str(found) for result in report.results for found in result.similarity]
        print(name, "passes" if report.ok else report, figures, flush=True)


class Decoder(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.decoder, self.head = model.decoder, model.lm_head

    def forward(self, ids, encoded):
        found = self.decoder(input_ids=ids, encoder_hidden_states=encoded, use_cache=False)
        return self.head(found.last_hidden_state)


def overflow(folder, _):
    name = "google/flan-t5-small"
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        name, attn_implementation="eager"
    ).eval()
    tokenize = transformers.AutoTokenizer.from_pretrained(name)

    def inputs(text):
        prompt = tokenize(f"Translate to German: {text}", return_tensors="pt")
        with torch.no_grad():
            return model.generate(**prompt, max_new_tokens=12), model.encoder(**prompt)[0]

    example, *samples = map(inputs, SENTENCES[:4])
    case = Case(
        Decoder(model).eval(),
        example,
        dynamic_shapes=({1: "steps"}, {1: "length"}),
        samples=samples,
    )
    (folder / "t5").mkdir(exist_ok=True)
    path = export(case, folder / "t5" / "model.onnx", "torchscript").path
    print(verify(case, onnx=converted(path, "half"), **QUICK), flush=True)
    print(fix(case, folder / "t5" / "fixed.onnx", onnx=path, precision="half", providers=["cpu"]))


def quantize(folder, _):
    """Half of the sentences guide the search, and the other half only measure its result."""
    name, hub = "sentence-transformers/all-MiniLM-L6-v2", HUB["minilm"]
    tokenize, model = transformers.AutoTokenizer.from_pretrained(name), hub.model()
    inputs = [dict(tokenize(text, return_tensors="pt")) for text in SENTENCES]
    case = Case(
        model,
        kwargs=hub.kwargs,
        dynamic_shapes=hub.dynamic_shapes,
        ignore=hub.ignore,
        samples=inputs[::2],
    )
    options = {"precision": "quantized", "thresholds": {"cosine": 0.995}, "providers": ["cpu"]}
    found = fix(case, folder / "minilm-int8.onnx", onnx=exported("minilm", folder), **options)
    print(found)
    for path in (
        found.path,
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    ):
        session, cosines = onnxruntime.InferenceSession(path), []
        for one in inputs[1::2]:
            actual = torch.from_numpy(session.run(None, {k: v.numpy() for k, v in one.items()})[0])
            expected = model(**one).last_hidden_state.detach()
            cosines.append(float(torch.cosine_similarity(actual.flatten(), expected.flatten(), 0)))
        print(
            f"{Path(path).name}, on the other sentences: {min(cosines):.4f} to {max(cosines):.4f}"
        )


def files(folder, trials):
    import onnxslim

    def published(name):
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")

    before, flags = published("model"), ["--provider", "cpu", "--bundles", str(folder / "out")]
    slim = onnxslim.slim(onnx.load(before))
    onnx.save(slim, after := folder / "slim.onnx")
    for other in (before, published("model_quantized"), after, converted(after, "half")):
        print(
            other,
            "exit code",
            command(["verify", before, "--onnx", str(other), *flags]),
            flush=True,
        )
    swaps = {"Erf": "Tanh", "Softmax": "LogSoftmax", "Add": "Sub", "Div": "Mul", "Sqrt": "Abs"}
    floats = {
        v.name
        for v in slim.graph.value_info
        if v.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    }
    places = [
        n
        for n, node in enumerate(slim.graph.node)
        if node.op_type in (*swaps, "Gemm") and node.output[0] in floats
    ]
    # To subtract an epsilon of 1e-12 changes nothing.
    places = [n for n in places if not slim.graph.node[n].name.endswith("LayerNorm/Add")]
    named = 0
    for place in random.Random(0).sample(places, trials):
        node = (model := onnx.load(after)).graph.node[place]
        if node.op_type == "Gemm":
            kept = [attribute for attribute in node.attribute if attribute.name != "alpha"]
            node.ClearField("attribute")
            node.attribute.extend([*kept, onnx.helper.make_attribute("alpha", 1.05)])
        node.op_type = swaps.get(node.op_type, node.op_type)
        onnx.save(model, spoiled := folder / "spoiled.onnx")
        report = verify(Case(before), onnx=spoiled, **QUICK)
        spans = (f.diagnosis.span if f.diagnosis else () for f in report.findings)
        found = [*(finding.node for finding in report.findings), *next(spans, ())]
        named += node.name in found
        print(f"  planted {node.name}, blamed {found}, passes {report.ok}", flush=True)
    print(f"the planted node is named, or in the span, in {named} of {trials}")


def main():
    parts = {part.__name__: part for part in (right, overflow, quantize, files)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    options.folder.mkdir(parents=True, exist_ok=True)
    parts[options.part](options.folder, options.trials or 10)


if __name__ == "__main__":
    main()
