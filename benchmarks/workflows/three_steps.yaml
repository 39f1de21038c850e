inputs: {n: integer}
steps:
  - {id: double, set: "{{ inputs.n * 2 }}"}
  - {id: time, now: {}}
  - {id: more, set: "{{ double + 1 }}"}
outputs: {result: "{{ more }}"}
