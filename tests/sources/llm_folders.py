"""Faults for a folder of onnxruntime-genai's builder, and its figures with no harness."""

import shutil

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from onnx import helper, numpy_helper

FAULTS = "rope base", "window", "cache"


def spoiled(folder, target, fault, layer, window=32):
    shutil.copytree(folder, target, dirs_exist_ok=True)
    model = onnx.load(target / "model.onnx", load_external_data=False)
    node = [node for node in model.graph.node if node.op_type == "GroupQueryAttention"][layer]
    if fault == "rope base":
        stored = {tensor.name: tensor for tensor in model.graph.initializer}
        cos, sin = (numpy_helper.to_array(stored[name], str(folder)) for name in node.input[7:9])
        steps = np.arctan2(sin[1].astype(float), cos[1]) / 1.1 ** np.linspace(0, 1, cos.shape[1])
        for place, function in ((7, np.cos), (8, np.sin)):
            table = function(np.arange(len(cos))[:, None] * steps).astype(cos.dtype)
            node.input[place] = f"other_table_{place}"
            model.graph.initializer.append(numpy_helper.from_array(table, node.input[place]))
        whole = onnx.load(target / "model.onnx", load_external_data=False).graph.initializer
        for tensor, as_it_was in zip(model.graph.initializer, whole, strict=False):
            tensor.CopyFrom(as_it_was)
    elif fault == "window":
        found = next(one for one in node.attribute if one.name == "local_window_size")
        found.CopyFrom(helper.make_attribute(found.name, window))
    else:
        node.input[4] = node.input[4].replace(f".{layer}.", f".{layer - 1}.")
    (target / "model.onnx").write_bytes(model.SerializeToString())
    return target


def plain_figures(place, folder, ids):
    """The mean KL divergence, the top-1 agreement and the ratio of perplexities."""
    model = transformers.AutoModelForCausalLM.from_pretrained(place, dtype=torch.float32)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    empty = np.zeros((1, model.config.num_key_value_heads, 0, model.config.head_dim), "f")
    feeds = dict.fromkeys((port.name for port in session.get_inputs()), empty)
    feeds |= {"input_ids": ids.numpy(), "attention_mask": np.ones(ids.shape, np.int64)}
    with torch.no_grad():
        logits = model(ids).logits, torch.from_numpy(session.run(["logits"], feeds)[0])
    ours, theirs = (side[0, :-1].double().log_softmax(-1) for side in logits)
    divergence = torch.nn.functional.kl_div(theirs, ours, reduction="batchmean", log_target=True)
    losses = [torch.nn.functional.nll_loss(side, ids[0, 1:]) for side in (ours, theirs)]
    agreement = (ours.argmax(-1) == theirs.argmax(-1)).double().mean()
    return divergence.item(), agreement.item(), (losses[1] - losses[0]).exp().item()
