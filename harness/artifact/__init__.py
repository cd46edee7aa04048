"""An ONNX file: its bytes, its ports and its weights. Nothing here runs one."""
