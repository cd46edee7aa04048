"""Ultralytics YOLO checkpoints. The library is the user's to install."""
