steps:
  - {id: answer, set: 42}
outputs: {result: "{{ answer }}"}
