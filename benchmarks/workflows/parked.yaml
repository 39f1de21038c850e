inputs: {n: integer}
steps:
  - {id: sure, ask: {prompt: "Number {{ inputs.n }}?", type: boolean, timeout: 30d}}
