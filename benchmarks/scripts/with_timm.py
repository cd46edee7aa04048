"""timm's export helper."""

import timm
from timm.utils.onnx import onnx_export

model = timm.create_model("test_vit", exportable=True)
onnx_export(model, "vit.onnx", batch_size=2, input_size=(3, 160, 160))
