inputs: {turns: integer}
models:
  main: {api: openai, model: m, base_url: "${MOCK_URL}", api_key: none}
tools:
  page:
    description: Gives a page of 1 KiB.
    args: {number: integer}
    set: "{{ (('page ' ~ args.number ~ ' of many, ') * 100)[:1024] }}"
steps:
  - id: main
    agent: {model: main, prompt: Read on., tools: [page], max_turns: "{{ inputs.turns + 1 }}", context_tokens: 1000000}
outputs: {result: "{{ main.turns - 1 }}"}
