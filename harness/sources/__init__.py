"""Cases from targets, the Hub, ONNX files and programs."""
