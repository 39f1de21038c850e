# `sprag test` runs these cases. Each model call and each write needs a stub, so none of them really happens.
- name: a guest is greeted by name
  inputs: {name: Ada}
  stubs:
    visit: {output: 3}
  expect:
    outputs: {greeting: "Hello, Ada!", visits: 3}

- name: a visit that cannot be noted fails the run
  stubs:
    visit: {error: command_failed}
  expect:
    status: failed
    error: {code: command_failed, step: visit}
