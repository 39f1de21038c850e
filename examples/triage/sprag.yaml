# A very small model that runs in the process. `--model main=openai/gpt-4o-mini` chooses a hosted one.
models:
  main: {api: local, model: HuggingFaceTB/SmolLM2-360M-Instruct}
