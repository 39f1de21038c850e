//! The speech ops. They are simple stand-ins, not real speech processing.
//!
//! Audio is 16-bit PCM, but the "voice" is a code: each byte of text is a frame of a square wave of its own loudness.
//! So `detect_speech` is a real energy detector, and `transcribe` and `synthesize` only read and write that code.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use sprag::{Bytes, Context, Error, Op, OpResult};
use tokio::sync::mpsc;

pub const MIME: &str = "audio/L16;rate=16000";
/// 5 ms at 16 kHz.
const FRAME_SAMPLES: usize = 80;
pub const FRAME_BYTES: usize = 2 * FRAME_SAMPLES;
const FRAME_TIME: Duration = Duration::from_millis(5);
/// A frame that is quieter than this is silence.
const THRESHOLD: i32 = 1000;
/// How many silent frames end an utterance.
pub const PAUSE_FRAMES: usize = 10;

pub fn encode(text: &str) -> Vec<u8> {
    let frame = |byte: u8| {
        let level = 2000 + 100 * i16::from(byte);
        (0..FRAME_SAMPLES).flat_map(move |at| (if at / 8 % 2 == 0 { level } else { -level }).to_be_bytes())
    };
    text.bytes().flat_map(frame).collect()
}

pub fn decode(audio: &[u8]) -> Result<String, Error> {
    let bytes = audio.chunks(FRAME_BYTES).map(|frame| u8::try_from((loudness(frame) - 2000) / 100).ok());
    let text = bytes.collect::<Option<Vec<u8>>>().and_then(|bytes| String::from_utf8(bytes).ok());
    text.ok_or_else(|| Error::new("unintelligible", "the audio holds no words"))
}

fn loudness(frame: &[u8]) -> i32 {
    let (samples, _) = frame.as_chunks();
    samples.iter().map(|sample| i32::from(i16::from_be_bytes(*sample)).abs()).sum::<i32>() / samples.len().max(1) as i32
}

/// Reads frames, and emits each utterance once a pause has ended it.
pub async fn detect_speech(context: Context, (): ()) -> OpResult<()> {
    let (mut utterance, mut silent_frames) = (Vec::new(), 0);
    while let Some(frame) = context.next::<Bytes>().await? {
        if loudness(frame.data()) >= THRESHOLD {
            utterance.extend(frame.data());
            silent_frames = 0;
        } else {
            silent_frames += 1;
        }
        if silent_frames == PAUSE_FRAMES && !utterance.is_empty() {
            context.emit(Bytes::new(std::mem::take(&mut utterance), MIME)).await?;
        }
    }
    if !utterance.is_empty() {
        context.emit(Bytes::new(utterance, MIME)).await?;
    }
    Ok(())
}

/// A real recogniser would keep a core busy, so this runs off the async threads.
pub async fn transcribe(context: Context, audio: Bytes) -> OpResult<String> {
    Ok(context.blocking(move || decode(audio.data())).await??)
}

#[derive(Serialize, JsonSchema)]
pub struct Spoken {
    word: String,
    audio: Bytes,
}

/// Reads the model's sentences as they come, and emits their audio a word at a time.
pub async fn synthesize(context: Context, (): ()) -> OpResult<()> {
    while let Some(sentence) = context.next::<String>().await? {
        for word in sentence.split_whitespace() {
            context.emit(Spoken { word: word.into(), audio: Bytes::new(encode(word), MIME) }).await?;
        }
    }
    Ok(())
}

/// The line to the caller's ear.
pub struct Speaker(pub mpsc::UnboundedSender<Bytes>);

impl Op for Speaker {
    type Args = Bytes;
    type Output = ();

    /// Takes as long as the audio lasts. A word that is cut off is dropped with this future, and counts as not played.
    async fn run(&self, _: Context, audio: Bytes) -> OpResult<()> {
        tokio::time::sleep(FRAME_TIME * (audio.data().len() / FRAME_BYTES) as u32).await;
        Ok(self.0.send(audio)?)
    }
}
