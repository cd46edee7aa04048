"""One module for each runtime other than onnxruntime.

Each stands alone, on numpy and its runtime, since bundles, kits and the scripts of a hunt get a
copy. It has `version()`, and `load(path, outputs, device, options, threads)`, whose result has
`run(feeds)`, which gives the `outputs` in order. Both raise LookupError where the runtime is not
there or cannot be set up, whatever the file. The result may have `precision`, the type in which
it computes float32; `threads`, if it ignores that count; and `timed(feeds, count)`, if a call from
here takes longer than the work.
"""
