"""A torchvision model, exported as in PyTorch's tutorial, and then quantized."""

import torch
import torchvision
from onnxruntime.quantization import quantize_dynamic

model = torchvision.models.resnet18(num_classes=10).eval()
torch.onnx.export(model, (torch.rand(1, 3, 64, 64),), dynamo=True).save("resnet.onnx")
quantize_dynamic("resnet.onnx", "resnet_int8.onnx", op_types_to_quantize=["MatMul", "Gemm"])
