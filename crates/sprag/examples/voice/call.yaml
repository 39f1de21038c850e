# A voice call: frames of audio in, a spoken reply out for each thing that the caller says.
name: call
durability: none
state:
  history: {initial: [], merge: append}
models:
  voice:
    api: openai
    model: "${VOICE_MODEL:-scripted}"
    base_url: "${VOICE_MODEL_URL}"
    api_key: "${VOICE_MODEL_KEY:-}"
    retry: 1
steps:
  - id: microphone
    receive: audio
  - id: utterances
    call: {tool: detect_speech, from: microphone}
  - id: turns
    for_each:
      from: utterances
      concurrency: 1
      overlap: replace    # barge-in: new speech cancels the turn that is running
      collect: outcomes   # a turn that fails does not end the call
      state:
        played: {initial: [], merge: append}
      steps:
        - id: heard
          call: {tool: transcribe, args: "{{ item }}"}
          update: {history: {role: user, content: "{{ heard }}"}}
        - id: reply
          llm:
            model: voice
            system: You answer the phone at a bakery. Reply in short sentences.
            messages: "{{ state.history }}"
            chunk: sentence
        - id: speech
          call: {tool: synthesize, from: reply}
        - id: playback
          for_each:
            from: speech
            concurrency: 1
            collect: none
            steps:
              - id: speaker
                call: {tool: play, args: "{{ item.audio }}"}
                update: {played: "{{ item.word }}"}
      # However the turn ends, the history gets the words that were played, and not those that the model wrote.
      finally:
        - id: said
          when: state.played | length > 0
          set: "{{ state.played | join(' ') }}"
          update: {history: {role: assistant, content: "{{ said }}"}}
        - id: over
          emit: {channel: turns, value: "{{ index }}"}
outputs:
  turns: "{{ turns | map(attribute='status') | list }}"
  history: "{{ state.history }}"
