//! A voice call as a workflow: `call.yaml`, with the ops of `speech.rs`, which are simple stand-ins.
//!
//!     cargo run --example voice
//!
//! A simulated caller interrupts the first reply, asks something that the model fails on, and then asks again. The
//! dialogue goes to stderr, and the call's outputs to stdout. The model is a scripted one on loopback, unless
//! `VOICE_MODEL_URL` names a chat-completions server, with `VOICE_MODEL` and, if it needs one, `VOICE_MODEL_KEY`.

mod model;
mod speech;

use futures_util::{Stream, TryStreamExt};
use serde_json::json;
use speech::{FRAME_BYTES, MIME, PAUSE_FRAMES, Speaker, Spoken};
use sprag::{Bytes, Effect, Engine, Error, Event, Run, Value, Workflow};
use tokio::sync::mpsc;

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Fallible<()> {
    let mut workflow = include_str!("call.yaml").to_owned();
    if std::env::var_os("VOICE_MODEL_URL").is_none() {
        workflow = workflow.replace("${VOICE_MODEL_URL}", &model::start()?);
    }
    let (speaker, ear) = mpsc::unbounded_channel();
    let engine = Engine::builder()
        .op("detect_speech", Effect::Read, speech::detect_speech)
        .yields::<Bytes>()
        .op("transcribe", Effect::Read, speech::transcribe)
        .op("synthesize", Effect::Read, speech::synthesize)
        .yields::<Spoken>()
        // Playing leaves nothing behind that a restart would need to know of, so it need not wait for the disk.
        .register("play", Effect::Read, Speaker(speaker))
        .in_memory()?;

    let run = engine.start(&Workflow::from_text(&workflow)?, ()).await?;
    let mut caller = Caller { events: run.events(), run, ear, heard: Vec::new() };
    caller.say("What bread do you have?").await?;
    caller.listen(0, 4).await?;
    caller.say("Sorry, do you do weddings?").await?;
    caller.listen(1, usize::MAX).await?;
    caller.say("When do you open?").await?;
    caller.listen(2, usize::MAX).await?;
    caller.run.close("audio").await?;

    let outputs: Value = caller.run.outputs().await?;
    println!("{:#}", json!({"outputs": outputs, "heard": caller.heard.join(" ")}));
    Ok(())
}

struct Caller<E> {
    run: Run,
    events: E,
    ear: mpsc::UnboundedReceiver<Bytes>,
    /// The words that came out of the speaker.
    heard: Vec<String>,
}

impl<E: Stream<Item = Result<Event, Error>> + Unpin> Caller<E> {
    async fn say(&self, text: &str) -> Fallible<()> {
        eprintln!("caller: {text}");
        let audio = [speech::encode(text), vec![0; PAUSE_FRAMES * FRAME_BYTES]].concat();
        for frame in audio.chunks(FRAME_BYTES) {
            self.run.send("audio", Bytes::new(frame, MIME)).await?;
        }
        Ok(())
    }

    /// Listens until the turn is over, or for `patience` words.
    async fn listen(&mut self, turn: u64, patience: usize) -> Fallible<()> {
        let enough = self.heard.len().saturating_add(patience);
        while self.heard.len() < enough {
            tokio::select! {
                biased;
                Some(audio) = self.ear.recv() => {
                    let word = speech::decode(audio.data())?;
                    eprintln!("bakery: {word}");
                    self.heard.push(word);
                }
                event = self.events.try_next() => {
                    let Some(event) = event? else { break };
                    if event.kind() == "step_failed" {
                        eprintln!("{event:?}");
                    }
                    if event.channel() == Some("turns") && event.value() == Some(&turn.into()) {
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}
