# Small models that run in the process. `--model writer=openai/gpt-4o-mini` gives far better answers.
models:
  embedder: {api: local, model: sentence-transformers/all-MiniLM-L6-v2}
  reranker: {api: local, model: cross-encoder/ms-marco-MiniLM-L6-v2, truncate: true}
  writer: {api: local, model: HuggingFaceTB/SmolLM2-360M-Instruct}
indexes:
  docs: {kind: embedded, model: embedder}
