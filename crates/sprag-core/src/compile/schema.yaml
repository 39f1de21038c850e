# The part of the editors' schema that no op decides. `schema.rs` adds the ops and the resource sections.
$schema: http://json-schema.org/draft-07/schema#
title: sprag workflow
type: object
additionalProperties: false
properties:
  name: {type: string, description: "Default: the file's stem."}
  description: {type: string}
  inputs: {$ref: "#/definitions/fields"}
  state: &state
    description: Values that steps change with `update`.
    type: object
    additionalProperties:
      type: object
      additionalProperties: false
      properties:
        initial: {}
        merge: {enum: [replace, add, append, extend, update]}
        keep: {const: thread, description: Carries the value from one run of a thread to the next.}
  steps: &steps {$ref: "#/definitions/steps"}
  finally: *steps
  outputs: {type: object, description: "Templates, evaluated when the steps have ended."}
  yields: &yields {type: string, description: The id of the step whose items are passed outward.}
  limits: {$ref: "#/definitions/limits"}
  durability: {enum: [sync, async, exit, none], description: When events reach the disk.}
  tools:
    description: Steps that `call` and agents reach by name.
    type: object
    additionalProperties: {$ref: "#/definitions/tool"}
  policy:
    description: Which calls are allowed, need an approval, or are denied.
    type: object
    additionalProperties: false
    properties:
      allow: &names {type: array, items: {type: string}}
      ask: *names
      deny: *names
      timeout: &duration {type: string, description: "Such as 500ms, 30s, 5m, 2h or 3d."}
  hooks:
    type: object
    additionalProperties: false
    properties: {before: *names, after: *names}
definitions:
  fields:
    type: object
    description: "Names and their types: string, integer, number, boolean, list, object, bytes or any, with `?` if optional; [TYPE]; further fields; or a JSON Schema."
  steps: {type: array, items: {$ref: "#/definitions/step"}}
  limits:
    type: object
    additionalProperties: false
    properties: {writes: {}, tokens: {}, cost: {}, time: *duration, concurrency: {}, events: {}}
  step:
    type: object
    required: [id]
    additionalProperties: false
    properties:
      id: {type: string, pattern: "^[a-z][a-z0-9_]*$"}
      when: &condition {type: [string, boolean], description: A condition. The braces may be left out.}
      after: {type: array, items: {type: string}, description: "The steps that it waits for, in place of all above it."}
      update: {type: object, description: Changes keys of `state` when the step succeeds.}
  tool:
    type: object
    additionalProperties: false
    properties:
      description: {type: string, description: What a model is told of it.}
      args: {$ref: "#/definitions/fields"}
  # Both of those get these.
  shared:
    effect: {enum: [read, idempotent, once], description: What running it a second time would do.}
    timeout: *duration
    retry:
      description: How many attempts it gets, the first included.
      type: [integer, object]
      additionalProperties: false
      properties: {attempts: {type: integer}, delay: *duration, max_delay: *duration, "on": *names}
    limits: {$ref: "#/definitions/limits"}
    cache: {type: [boolean, string], description: "Reuses the value of a read across runs: `true`, or for how long."}
    verify:
      description: Finds out whether an uncertain write happened.
      type: object
      additionalProperties: false
      properties: {steps: *steps, happened: {}, result: {}}
    do:
      description: A group of steps.
      type: object
      additionalProperties: false
      properties: &block {steps: *steps, result: {}, state: *state, yields: *yields, finally: *steps}
    on_error:
      description: Steps whose result takes the place of a failure.
      type: object
      additionalProperties: false
      properties: {<<: *block, "on": *names}
    switch:
      description: Runs the first case whose `when` holds.
      type: array
      items: {type: object, additionalProperties: false, properties: {<<: *block, when: *condition}}
    loop:
      description: Repeats its steps until a condition holds.
      type: object
      additionalProperties: false
      properties: {<<: *block, until: *condition, max: &count {type: [integer, string]}}
    for_each:
      description: Runs its steps for each element of a list (`in`) or item of a stream (`from`).
      type: object
      additionalProperties: false
      properties:
        <<: *block
        in: {type: [array, string]}
        from: {type: string}
        as: {type: string}
        concurrency: *count
        buffer: {type: integer}
        overlap: {enum: [queue, replace, drop_oldest]}
        collect: {enum: [values, outcomes, none]}
        until: *condition
    race: {type: array, items: {$ref: "#/definitions/step"}, description: The first of these steps to succeed wins.}
    workflow:
      description: Runs another workflow file.
      type: [string, object]
      additionalProperties: false
      properties: {file: {type: string}, inputs: {}}
    call:
      description: Calls an entry of `tools`, a registered op, or `server.tool` over MCP.
      type: [string, object]
      additionalProperties: false
      properties: {tool: {type: string}, args: {}, from: {type: string}}
    set: {description: "Any value, with templates at any depth."}
    fail: {type: string, description: Fails with this message.}
    sleep: *duration
    ask:
      description: Waits for a person's answer.
      type: [string, object]
      additionalProperties: false
      properties: {prompt: {type: string}, type: {}, timeout: *duration, default: {}}
    receive:
      description: Streams the messages that are sent to the run.
      type: [string, object]
      additionalProperties: false
      properties: {channel: {type: string}, count: *count}
    emit:
      description: An event for whoever watches the run.
      type: object
      additionalProperties: false
      properties: {channel: {type: string}, value: {}}
    cancel: {type: string, description: "The id of a step above, `item` or `run`."}
