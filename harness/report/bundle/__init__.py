"""Repro bundles: a folder that shows one fault with numpy and onnxruntime alone."""
