inputs: {n: integer}
steps:
  - {id: wait, sleep: 1s}
outputs: {result: "{{ 2 * inputs.n + 1 }}"}
