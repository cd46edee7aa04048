"""MONAI's `convert_to_onnx`."""

import torch
from monai.networks import convert_to_onnx
from monai.networks.nets import UNet

model = UNet(2, 1, 2, channels=(4, 8, 16), strides=(2, 2), num_res_units=1)
convert_to_onnx(model, [torch.rand(1, 1, 32, 32)], ["image"], ["mask"], filename="unet.onnx")
