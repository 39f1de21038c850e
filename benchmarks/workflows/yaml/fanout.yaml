inputs: {n: integer}
steps:
  - id: each
    for_each:
      in: "{{ range(inputs.n) | list }}"
      steps:
        - {id: step, set: "{{ item + 1 }}"}
outputs: {result: "{{ each | sum }}"}
