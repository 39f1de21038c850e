description: A support agent that looks orders up by itself, and pays a refund only when a person has approved it.

inputs:
  message: string

tools:
  find_order:
    description: Looks up an order by its number, such as A-1042.
    args: {order: string}
    do:
      steps:
        - id: orders
          set:
            A-1042: {item: desk lamp, paid: 19.9, delivered: true}
            A-1043: {item: kettle, paid: 54.0, delivered: false}
      result: "{{ orders[args.order] | default('There is no such order.') }}"

  refund:
    description: Pays money back for an order. A person must approve each call.
    args: {order: string, amount: number}
    shell:
      script: echo "$ORDER $AMOUNT" >> refunds.txt && echo "Refunded $AMOUNT."
      env: {ORDER: "{{ args.order }}", AMOUNT: "{{ args.amount }}"}

steps:
  - id: support
    agent:
      model: main
      system: >-
        You answer the customers of a web shop. Look an order up before you act on it, and never refund more than was
        paid. If a refund is denied, say so and do not try again.
      prompt: "{{ inputs.message }}"
      tools: [find_order, refund]
      policy: {ask: [refund], timeout: 3d}
      max_turns: 8

outputs:
  reply: "{{ support.text }}"
