"""The program that runs a runtime.

It may be started by another Python (3.9 or later), and needs only numpy and onnxruntime; or it is
given the adapter of another runtime. Its imports are relative, since it runs without `harness`.
"""
