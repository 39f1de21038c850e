# In this folder, after `pip install 'mcp>=2,<3'`: sprag run latency.yaml
inputs:
  millis: {type: array, items: number, default: [12, 14, 13, 61]}
mcp:
  py: {command: [python3, tools.py]}
steps:
  - id: summary
    effect: read
    call: {tool: py.summarize, args: {values: "{{ inputs.millis }}"}}
outputs:
  mean: "{{ summary.output.mean }}"
  outliers: "{{ summary.output.outliers }}"
