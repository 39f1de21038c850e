inputs: {n: integer}
models:
  main: {api: openai, model: "${MOCK_MODEL}", base_url: "${MOCK_URL}", api_key: none}
tools:
  lookup:
    description: Return the record stored under a key.
    args: {key: integer}
    set: "{{ (('record ' ~ args.key ~ ' of many, ') * 100)[:1024] }}"
steps:
  - id: main
    agent: {model: main, prompt: go, tools: [lookup], max_turns: "{{ inputs.n + 1 }}", context_tokens: 1000000}
outputs: {result: "{{ main.text }}"}
