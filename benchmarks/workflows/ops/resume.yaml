inputs: {n: integer}
steps:
  - id: each
    for_each:
      in: "{{ range(inputs.n) | list }}"
      steps:
        - {id: step, call: {tool: increment, args: "{{ item }}"}}
  - {id: more, ask: {prompt: How many more?, type: integer}}
outputs: {result: "{{ each | sum + more }}"}
