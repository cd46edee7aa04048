"""Rewriting a graph so that it stores each weight once, under its own name."""
