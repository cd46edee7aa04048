"""onnxruntime, in a process of its own so that its crashes and hangs are findings."""
