inputs: {n: integer}
models:
  main: {api: openai, model: "${MOCK_MODEL}", base_url: "${MOCK_URL}", api_key: none}
steps:
  - id: main
    agent: {model: main, prompt: go, tools: [lookup], max_turns: "{{ inputs.n + 1 }}", context_tokens: 1000000}
outputs: {result: "{{ main.text }}"}
