inputs: {n: integer}
yields: lines
steps:
  - id: lines
    for_each: {in: "{{ range(inputs.n) | list }}", collect: none, result: "{{ '%01000d' | format(item) }}"}
