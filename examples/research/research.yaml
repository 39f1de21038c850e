description: Splits a question about the files in a folder, has one agent research each part, and merges their findings.

inputs:
  question: string
  folder: {type: string, default: .}

limits: {tokens: 500000}

steps:
  - id: plan
    llm:
      model: main
      prompt: "Split this into at most four questions that can be researched apart: {{ inputs.question }}"
      output:
        questions: {type: array, items: {type: string}, minItems: 1, maxItems: 4}

  # The researchers only read, so they run side by side. One that fails is named in the answer.
  - id: swarm
    for_each:
      in: "{{ plan.output.questions }}"
      collect: outcomes
      steps:
        - id: researcher
          agent:
            model: main
            system: Answer from the files alone, and name those that you used. If they do not say, say that.
            prompt: "The files are in {{ inputs.folder }}. {{ item }}"
            tools: [glob, grep, read_file]
            max_turns: 10
            on_limit: answer
            output: {finding: string, files: [string]}
      result: "{{ researcher.output }}"

  - id: nothing
    when: swarm | selectattr('status', 'eq', 'completed') | list | length == 0
    fail: "No researcher finished: {{ swarm[0].error.message }}"

  - id: synthesis
    llm:
      model: main
      system: Write one answer from these findings, with their files. Say which parts were not researched.
      prompt: |
        Question: {{ inputs.question }}
        {% for part in swarm %}
        {{ plan.output.questions[loop.index0] }}
        {% if part.status == 'completed' %}{{ part.value }}{% else %}Not researched: {{ part.error.code }}{% endif %}
        {% endfor %}

outputs:
  answer: "{{ synthesis.text }}"
  unanswered: "{{ swarm | rejectattr('status', 'eq', 'completed') | list | length }}"
