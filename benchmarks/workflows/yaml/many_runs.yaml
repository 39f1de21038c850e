inputs: {n: integer}
steps:
  - {id: s1, set: "{{ inputs.n + 1 }}"}
  - {id: s2, set: "{{ s1 + 1 }}"}
  - {id: s3, set: "{{ s2 + 1 }}"}
  - {id: s4, set: "{{ s3 + 1 }}"}
  - {id: s5, set: "{{ s4 + 1 }}"}
  - {id: s6, set: "{{ s5 + 1 }}"}
  - {id: s7, set: "{{ s6 + 1 }}"}
  - {id: s8, set: "{{ s7 + 1 }}"}
  - {id: s9, set: "{{ s8 + 1 }}"}
  - {id: s10, set: "{{ s9 + 1 }}"}
outputs: {result: "{{ s10 }}"}
