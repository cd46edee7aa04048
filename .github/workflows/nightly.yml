name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read
  actions: read # to fetch the previous night's reports

jobs:
  matrix:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        env: [torch2.2, torch2.6, torch2.9, torch2.11, torch2.13, torch2.16, openvino, webgpu, runtimes, verdicts, latest, nightly]
        exclude:
          - env: ${{ vars.TORCH_NIGHTLY_INDEX == '' && 'nightly' || 'none' }}
    env:
      TOXENV: ${{ matrix.env }}
      TORCH_NIGHTLY_INDEX: ${{ vars.TORCH_NIGHTLY_INDEX }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Make room for torch
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      - name: Use the software adapter of the runner's Chrome
        if: matrix.env == 'webgpu'
        run: |
          sudo apt-get update && sudo apt-get install -y --no-install-recommends libvulkan1
          echo "VK_ICD_FILENAMES=/opt/google/chrome/vk_swiftshader_icd.json" >> "$GITHUB_ENV"
      - run: pip install tox tox-uv
      - run: tox
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() && matrix.env != 'verdicts' }}
        with:
          name: report-${{ matrix.env }}
          path: parity-out/*.json
          if-no-files-found: error

  slow-tests:
    runs-on: ubuntu-latest
    env:
      PARITY_TEST_NIGHTLY: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install -e '.[dev,timm,sentence-transformers,peft,diffusers]' onnxruntime-genai ultralytics onnxslim
      - run: pytest tests/ -n auto -q -m nightly

  architectures:
    runs-on: ubuntu-latest
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install -e '.[dev,timm]'
      - run: python benchmarks/architectures.py results --jobs 4 --seconds 16000 --page architectures.md
      - name: Show what changed, which fails no run
        run: diff docs/architectures.md architectures.md >> "$GITHUB_STEP_SUMMARY" || [ $? = 1 ]
      - uses: actions/upload-artifact@v6
        with:
          name: architectures
          path: architectures.md

  hunt:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install -e '.[hunt]'
      - run: onnx-parity hunt --seconds 900 --jobs 2 --seed "$GITHUB_RUN_NUMBER" --out tonight
      - name: List the causes that the catalogue lacks, which fail no run
        run: onnx-parity diff catalogue tonight > changes.md || [ $? = 1 ]
      - run: sed '/^### Not found again/,$d' changes.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: hunt
          path: tonight

  gpu:
    if: vars.PARITY_GPU_RUNNER != ''
    runs-on: ${{ vars.PARITY_GPU_RUNNER }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install tox tox-uv
      - run: tox -e cuda
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: report-cuda
          path: parity-out/*.json
          if-no-files-found: error

  summary:
    needs: [matrix, gpu]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install the command, which reads reports without torch
        run: pip install --no-deps . && pip install packaging
      - uses: actions/download-artifact@v7
        with:
          pattern: report-*
          merge-multiple: true
          path: tonight
      - name: Fetch the previous night's reports
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          mkdir previous
          run=$(gh run list --workflow nightly.yml --branch "$GITHUB_REF_NAME" --status completed \
            --json databaseId,conclusion \
            --jq '[.[] | select(.conclusion == "success" or .conclusion == "failure")][0].databaseId // empty')
          if [ -n "$run" ] && gh run download "$run" --pattern 'report-*' --dir downloaded; then
            cp downloaded/*/*.json previous/
          else
            echo "::warning::No reports of an earlier night could be fetched."
          fi
      - run: .ci/morning-page previous tonight >> "$GITHUB_STEP_SUMMARY"
