# Any model that calls tools will do: `--model main=anthropic/claude-sonnet-4-5` chooses another.
models:
  main: {api: openai, model: gpt-4o-mini}
