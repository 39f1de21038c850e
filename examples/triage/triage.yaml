description: Sorts a support ticket, and routes it to the queue that can deal with it.

inputs:
  customer: string
  ticket: string

steps:
  - id: classify
    llm:
      model: main
      system: '{% include "classify.md" %}'
      prompt: "Ticket: {{ inputs.ticket }}"
      temperature: 0
      max_tokens: 60
      output:
        kind: {enum: [refund, bug, question]}

  - id: route
    switch:
      - when: classify.output.kind == "refund"
        result: {queue: billing, hours: 24}
      - when: classify.output.kind == "bug"
        result: {queue: engineering, hours: 4}
      - result: {queue: support, hours: 48}

outputs:
  kind: "{{ classify.output.kind }}"
  queue: "{{ route.queue }}"
  reply: "Dear {{ inputs.customer }}, our {{ route.queue }} team will answer within {{ route.hours }} hours."
