inputs: {n: integer}
steps:
  - {id: step, set: "{{ inputs.n + 1 }}"}
outputs: {result: "{{ step }}"}
