name: ebprof gate
description: Fails if a command has got slower, and says which functions are the cause.
inputs:
  base:
    description: The shell command before the change.
    required: true
  new:
    description: The shell command after the change.
    required: true
  threshold:
    description: The least rise in time that fails, in percent.
    default: "5"
  max-time:
    description: When to give up.
    default: 2m
  options:
    description: More arguments for `ebprof gate`, one on each line.
    default: ""
  fail-if-undecided:
    description: Whether the step fails when the runs vary too much to tell.
    default: "true"
  directory:
    description: Where gate.md, gate.json, gate.svg and gate.html are written.
    default: ebprof-gate
outputs:
  verdict:
    description: One of pass, regression and undecided.
    value: ${{ steps.gate.outputs.verdict }}
runs:
  using: composite
  steps:
    - id: gate
      shell: bash
      env:
        BASE: ${{ inputs.base }}
        NEW: ${{ inputs.new }}
        THRESHOLD: ${{ inputs.threshold }}
        MAX_TIME: ${{ inputs.max-time }}
        OPTIONS: ${{ inputs.options }}
        FAIL_IF_UNDECIDED: ${{ inputs.fail-if-undecided }}
        DIRECTORY: ${{ inputs.directory }}
      run: '"$GITHUB_ACTION_PATH/run"'
