# One worker implements a task, sprag runs the tests, and another worker reviews the change, until both are content.
# Run it from the root of the project to change:
#
#   sprag run implement.yaml -i task="Add a --quiet flag" -i test="cargo test"
name: implement
inputs:
  task: string
  test: string
workers:
  coder: {harness: codex}
  reviewer: {harness: claude}
# What the reviewer may do without asking you.
policy:
  allow: [job, shell, "bash(git diff*)", "bash(git status*)", "bash(git log*)"]
steps:
  - id: rounds
    loop:
      max: 4
      state:
        feedback: {initial: ""}
      steps:
        - id: implement
          job:
            worker: coder
            prompt: |
              Implement this task in the workspace. Your result is a short account of what you changed.

              {{ inputs.task }}
              {{ state.feedback }}
            file: changes.md
        - id: test
          shell:
            script: 'if log=$(sh -c "$TEST" 2>&1); then exit 0; fi; printf "%s\n" "$log" | tail -n 100; exit 1'
            env: {TEST: "{{ inputs.test }}"}
            ok: [0, 1]
          update:
            feedback: "The tests fail:\n{{ test.stdout }}"
        - id: review
          when: test.exit_code == 0
          effect: read
          job:
            worker: reviewer
            prompt: |
              Review the uncommitted changes in the workspace against this task. The first line of your result is
              APPROVED or CHANGES. After CHANGES, list what must change.

              {{ inputs.task }}
            inputs: ["{{ implement.path }}"]
            file: review.md
            validate: [sh, -c, 'head -n 1 "$0" | grep -Eqx "APPROVED|CHANGES" || { echo "The first line is no verdict."; exit 1; }']
          update:
            feedback: "The review asks for:\n{{ review.text }}"
      until: review is defined and review.text is startingwith("APPROVED")
      result: "{{ implement.text }}"
outputs:
  changes: "{{ rounds }}"
