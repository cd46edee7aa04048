"""Inputs that the example does not show. Nothing in here looks at an ONNX file."""
