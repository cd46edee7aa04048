"""Ultralytics' own export, with its simplifier, of a small model from its YAML file."""

import torch
from ultralytics import YOLO

torch.manual_seed(0)
yolo = YOLO("yolo11n.yaml")
for norm in (m for m in yolo.model.modules() if isinstance(m, torch.nn.BatchNorm2d)):
    norm.momentum = 1.0
with torch.no_grad():  # so that the output depends on the picture
    yolo.model.train()(torch.rand(8, 3, 64, 64))
yolo.export(format="onnx", imgsz=64)
