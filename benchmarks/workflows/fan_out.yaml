inputs: {items: list}
steps:
  - id: each
    for_each:
      in: "{{ inputs.items }}"
      steps:
        - {id: twice, set: "{{ item * 2 }}"}
outputs: {result: "{{ each | sum }}"}
