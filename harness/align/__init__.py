"""Aligning PyTorch's inputs and results with the ports of a graph."""
