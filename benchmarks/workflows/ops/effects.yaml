inputs: {n: integer}
steps:
  - id: count
    loop:
      state: {x: {initial: 0}}
      max: "{{ inputs.n }}"
      until: step >= inputs.n
      steps:
        - {id: step, call: {tool: write, args: "{{ state.x }}"}, update: {x: "{{ step }}"}}
outputs: {result: "{{ count }}"}
