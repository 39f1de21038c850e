inputs: {n: integer}
steps:
  - id: each
    for_each:
      in: "{{ range(100) | list }}"
      concurrency: 1
      steps:
        - {id: time, now: {}}
outputs: {result: "{{ 2 * inputs.n + each | length - 99 }}"}
