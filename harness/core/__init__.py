"""Plain data, options and safe writes. No torch, and no onnx."""
