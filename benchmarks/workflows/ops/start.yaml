inputs: {n: integer}
steps:
  - {id: step, call: {tool: increment, args: "{{ inputs.n }}"}}
outputs: {result: "{{ step }}"}
