"""Untrained YOLO models whose boxes depend on the picture, and faults for their files."""

import os

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from PIL import Image
from ultralytics import YOLO
from ultralytics.utils import ASSETS

FAULTS = "stride", "convolution"


def checkpoint(name, folder, side):
    torch.manual_seed(0)
    yolo = YOLO(f"{name}.yaml")
    for module in yolo.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0  # so that one batch sets its statistics
            module.weight.data.uniform_(0.3, 0.6)
            module.bias.data.normal_(0, 0.3)
    head = yolo.model.model[-1]
    for scores in (*head.cv3, *getattr(head, "one2one_cv3", ())):
        scores[-1].bias.data.fill_(-1.6)
    photos = (np.array(Image.open(path).resize((side, side))) for path in sorted(ASSETS.iterdir()))
    pictures = [torch.from_numpy(photo).permute(2, 0, 1) / 255 for photo in photos]
    with torch.no_grad():
        yolo.model.train()(torch.stack([*pictures, torch.rand(3, side, side)]))
    yolo.save(path := folder / f"{name}.pt")
    return path


def exported(path, **options):
    return YOLO(path).export(format="onnx", **options)


def spoiled(file, fault, target):
    """The finest anchors get a stride of 9 for 8, or one filter of the second layer is lost."""
    model = onnx.load(file)
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    arrays = {name: numpy_helper.to_array(tensor).copy() for name, tensor in stored.items()}
    if fault == "convolution":
        name = [node for node in model.graph.node if node.op_type == "Conv"][1].input[1]
        arrays[name][3] = 0
        stored[name].CopyFrom(numpy_helper.from_array(arrays[name], name))
    else:
        fills = (n.attribute[0].t for n in model.graph.node if n.op_type == "ConstantOfShape")
        for tensor in (*stored.values(), *fills):
            array = numpy_helper.to_array(tensor)
            if (
                tensor.data_type != tensor.INT64
                and 8 in array
                and np.isin(array, (8, 16, 32)).all()
            ):
                changed = np.where(array == 8, 9, array).astype(array.dtype)
                tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))
    assert model != onnx.load(file)
    onnx.save(model, target)
    return target
