inputs: {count: integer}
state: {sum: {initial: 0, merge: add}}
steps:
  - id: source
    effect: read
    run: {command: [seq, "{{ inputs.count }}"], parse: jsonl}
  - id: first
    for_each: {from: source, collect: none, steps: [{id: twice, set: "{{ item * 2 }}"}]}
  - id: second
    for_each: {from: first, collect: none, steps: [{id: next, set: "{{ item + 1 }}"}]}
  - id: third
    for_each: {from: second, collect: none, steps: [{id: add, set: "{{ item }}", update: {sum: "{{ add }}"}}]}
outputs: {result: "{{ state.sum }}"}
