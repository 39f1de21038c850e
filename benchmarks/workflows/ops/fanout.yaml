inputs: {n: integer}
steps:
  - id: each
    for_each:
      in: "{{ range(inputs.n) | list }}"
      steps:
        - {id: step, call: {tool: increment, args: "{{ item }}"}}
outputs: {result: "{{ each | sum }}"}
