"""Plain data, options, safe writes and the comparison of arrays. No torch, and no onnx."""
