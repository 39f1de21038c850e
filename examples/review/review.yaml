# Two workers read a document side by side, and a third reconciles what they found. No job names a `worker`, so each
# is handed out. Start the run, and ask an agent that has the instructions of `sprag orchestrator-prompt` to drive it:
#
#   sprag start examples/review/review.yaml -i document=examples/review/proposal.md --id review
name: review
inputs:
  document: string
steps:
  - id: claims
    effect: read
    job:
      prompt: List each claim that the document makes, with the evidence that it gives for it, one a line after "- ".
      inputs: ["{{ inputs.document }}"]
      file: claims.md
      validate: &is_a_list [sh, -c, 'grep -q "^- " "$0" || { echo "No line starts with \"- \"."; exit 1; }']
      launch: {effort: low}
  - id: assumptions
    effect: read
    job:
      prompt: List what the document takes for granted without saying so, one a line after "- ".
      inputs: ["{{ inputs.document }}"]
      file: assumptions.md
      validate: *is_a_list
  - id: reconcile
    effect: read
    job:
      prompt: |
        Say which of the claims rest on which of the assumptions, and whether the document's evidence bears them out.
        End with a section headed "## Verdict".
      inputs: ["{{ inputs.document }}", "{{ claims.path }}", "{{ assumptions.path }}"]
      file: review.md
      validate: [sh, -c, 'grep -q "^## Verdict" "$0" || { echo "The heading \"## Verdict\" is missing."; exit 1; }']
outputs:
  review: "{{ reconcile.text }}"
  path: "{{ reconcile.path }}"
