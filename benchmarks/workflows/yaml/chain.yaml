inputs: {n: integer}
steps:
  - id: count
    loop:
      state: {x: {initial: 0}}
      max: "{{ inputs.n }}"
      until: step >= inputs.n
      steps:
        - {id: step, set: "{{ state.x + 1 }}", update: {x: "{{ step }}"}}
outputs: {result: "{{ count }}"}
