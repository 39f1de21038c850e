durability: none
steps:
  - {id: caller, receive: {channel: speech}}
  - id: turns
    for_each:
      from: caller
      concurrency: 1
      overlap: replace
      collect: outcomes
      steps:
        - {id: speak, call: {tool: speak, args: "{{ item }}"}}
outputs: {result: "{{ turns | selectattr('status', 'eq', 'cancelled') | list | length }}"}
