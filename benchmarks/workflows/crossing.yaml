durability: none
inputs: {count: integer}
steps:
  - {id: source, call: {tool: stamps, args: "{{ inputs.count }}"}}
  - id: first
    for_each: {from: source, collect: none, steps: [{id: a, call: {tool: same, args: "{{ item }}"}}]}
  - id: second
    for_each: {from: first, collect: none, steps: [{id: b, call: {tool: same, args: "{{ item }}"}}]}
  - id: third
    for_each: {from: second, steps: [{id: c, call: {tool: age, args: "{{ item }}"}}]}
outputs: {result: "{{ third }}"}
