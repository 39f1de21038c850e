# Any server that speaks OpenAI's chat completions will do: set OPENAI_BASE_URL, and TRIAGE_MODEL to a model that it has.
models:
  main:
    api: openai
    model: "${TRIAGE_MODEL:-gpt-4o-mini}"
