"""Operators written out in plain PyTorch. Only here may the harness know one by name."""
