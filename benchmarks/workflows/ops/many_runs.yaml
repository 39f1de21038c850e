inputs: {n: integer}
steps:
  - {id: s1, call: {tool: increment, args: "{{ inputs.n }}"}}
  - {id: s2, call: {tool: increment, args: "{{ s1 }}"}}
  - {id: s3, call: {tool: increment, args: "{{ s2 }}"}}
  - {id: s4, call: {tool: increment, args: "{{ s3 }}"}}
  - {id: s5, call: {tool: increment, args: "{{ s4 }}"}}
  - {id: s6, call: {tool: increment, args: "{{ s5 }}"}}
  - {id: s7, call: {tool: increment, args: "{{ s6 }}"}}
  - {id: s8, call: {tool: increment, args: "{{ s7 }}"}}
  - {id: s9, call: {tool: increment, args: "{{ s8 }}"}}
  - {id: s10, call: {tool: increment, args: "{{ s9 }}"}}
outputs: {result: "{{ s10 }}"}
