inputs: {n: integer}
steps:
  - id: each
    for_each:
      in: "{{ range(inputs.n) | list }}"
      steps:
        - {id: step, set: "{{ item + 1 }}"}
  - {id: more, ask: {prompt: How many more?, type: integer}}
outputs: {result: "{{ each | sum + more }}"}
