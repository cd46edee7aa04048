name: onnx-parity
description: Is this ONNX file still my model? Fails the job if it is not.
inputs:
  target:
    description: A file or module of cases, hf:ID, or for `run` your export script
    default: ""
  onnx:
    description: The file to check. Without it, the model is exported
    default: ""
  command:
    description: verify or run
    default: verify
  flags:
    description: More flags of that command
    default: ""
  extras:
    description: Extras to install, with commas
    default: ""
runs:
  using: composite
  steps:
    - name: Install onnx-parity
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
      run: python -m pip install --quiet "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
    - name: Check
      shell: bash
      env:
        PARITY_COMMAND: ${{ inputs.command }}
        PARITY_TARGET: ${{ inputs.target }}
        PARITY_ONNX: ${{ inputs.onnx }}
        PARITY_FLAGS: ${{ inputs.flags }}
      run: python "$GITHUB_ACTION_PATH/.ci/action.py"
