site_name: onnx-parity
site_description: Is this ONNX file still my model?
theme: readthedocs
strict: true
use_directory_urls: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
hooks: [.ci/site_pages.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: { show_source: false, show_root_heading: true, show_root_full_path: false, docstring_options: { warnings: false } }
nav:
  - index.md
  - getting-started.md
  - My file is wrong: [guides/files.md, guides/scripts.md, guides/failures.md, guides/fix.md, guides/precision.md]
  - My model: [guides/detectors.md, guides/hub.md, guides/state.md, guides/weights.md]
  - My set-up: [guides/inputs.md, guides/exporters.md, guides/providers.md, guides/ci.md, guides/hunt.md]
  - Reference:
      - reference/api.md
      - reference/docstrings.md
      - reference/command.md
      - reference/flags.md
      - reference/checks.md
      - reference/verdict.md
      - reference/tolerance.md
      - reference/formats.md
      - reference/safety.md
      - results.md
      - architectures.md
      - how-it-works.md
  - The project: [CHANGELOG.md, CONTRIBUTING.md]
