"""Checkpoints as people save them: reading each form, and matching its keys to a graph."""
