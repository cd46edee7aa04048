"""A small project that ships its models as ONNX files."""
