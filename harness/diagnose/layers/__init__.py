"""Which layers of a half or quantized file lose its accuracy."""
