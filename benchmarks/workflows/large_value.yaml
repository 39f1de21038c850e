inputs: {text: string}
steps:
  - {id: passed, set: "{{ inputs.text }}"}
  - {id: go, ask: {prompt: Go on?, type: boolean}}
  - {id: copy, write_file: {path: copy, content: "{{ passed }}"}}
outputs: {result: "{{ passed | length }}"}
