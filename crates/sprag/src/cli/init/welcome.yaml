# yaml-language-server: $schema=.sprag.schema.json
description: Greets a guest, and notes the visit in a file.
inputs:
  name: {type: string, default: world}
steps:
  - id: greeting
    set: "Hello, {{ inputs.name }}!"
    # To have a model write it, set OPENAI_API_KEY, put this in place of `set`, and read `greeting.text` below:
    # llm: {model: openai/gpt-4o-mini, prompt: "Greet {{ inputs.name }} in one line."}

  # A write. It is recorded before it starts, so a crash can never make it happen twice unasked.
  - id: visit
    shell:
      script: echo "$GREETING" >> visits.txt && wc -l < visits.txt
      env: {GREETING: "{{ greeting }}"}
      parse: json
outputs:
  greeting: "{{ greeting }}"
  visits: "{{ visit.output }}"
