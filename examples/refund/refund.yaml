description: Asks before it pays a refund, and pays it once. It needs no model and no key.

inputs:
  order: {type: string, default: A-1042}
  amount: {type: number, default: 19.9}

steps:
  - id: confirm
    ask:
      prompt: "Refund {{ inputs.amount }} for order {{ inputs.order }}?"
      type: boolean

  # A shell step is a `once` write: after a crash it is reported as uncertain, and never just run again.
  - id: pay
    when: confirm
    shell:
      script: echo "refunded $AMOUNT for $ORDER, key $SPRAG_IDEMPOTENCY_KEY"
      env: {ORDER: "{{ inputs.order }}", AMOUNT: "{{ inputs.amount }}"}

outputs:
  receipt: "{{ pay.output | default('not refunded') }}"
