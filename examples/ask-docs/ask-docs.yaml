# From the project's root:
#
#   cargo run --features local -- run examples/ask-docs/ask-docs.yaml -i question="Which port does the server listen on?"
#
# The first run embeds every page. Later ones embed only the pages that have changed.
description: Answers a question from a folder of Markdown, and cites the passages that it used.

inputs:
  question: string
  folder: {type: string, default: docs}

steps:
  - id: pages
    glob: {pattern: "**/*.md", path: "{{ inputs.folder }}"}

  - id: indexed
    for_each:
      in: "{{ pages }}"
      steps:
        - {id: page, read_file: "{{ item }}"}
        - id: saved
          upsert: {index: docs, source: "{{ item }}", text: "{{ page }}", size: 600}

  - id: removed
    delete: {index: docs, except: "{{ pages }}"}

  - id: found
    search: {index: docs, query: "{{ inputs.question }}", mode: hybrid, top: 12}

  - id: best
    rerank: {model: reranker, query: "{{ inputs.question }}", hits: "{{ found }}", top: 3}

  - id: too_little
    when: best | length < 3
    fail: "`{{ inputs.folder }}` has too little Markdown to answer from"

  - id: reply
    llm:
      model: writer
      system: Answer the question in one sentence, from the numbered passages alone. Name the passage that says so.
      prompt: |-
        {% for hit in best %}Passage {{ loop.index }}:
        {{ hit.text }}

        {% endfor %}Question: {{ inputs.question }}
      temperature: 0
      max_tokens: 200
      output:
        answer: string
        passage: {enum: [1, 2, 3]}

outputs:
  answer: "{{ reply.output.answer }} [{{ reply.output.passage }}]"
  citations:
    "1": {source: "{{ best[0].source }}", text: "{{ best[0].text }}"}
    "2": {source: "{{ best[1].source }}", text: "{{ best[1].text }}"}
    "3": {source: "{{ best[2].source }}", text: "{{ best[2].text }}"}
  reindexed: "{{ indexed | selectattr('changed') | list | length }}"
