//! The `split` op: text into chunks, cut at the largest Markdown boundary that fits.

use std::sync::Arc;

use sprag_core::catalog::{Arguments, Param, Signature, Site};
use sprag_core::{Effect, Error, Type, Value};
use sprag_runtime::{BoxFuture, Context, Failure, Op};
use text_splitter::{Characters, ChunkConfig, MarkdownSplitter};

use super::{check_known, invalid, number, text};

const SIZE: usize = 1000;
const MAX_SIZE: usize = 1_000_000;
const MAX_TEXT: usize = 16 << 20;
const MAX_CHUNKS: usize = 100_000;
/// The splitter's time for each chunk grows with its text, so it gets only so many chunks' worth at once.
const WINDOW: usize = 16;

pub struct Split;

/// In characters.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub size: usize,
    pub overlap: usize,
}

pub(super) struct Piece {
    pub text: Arc<str>,
    /// In characters, as a template's slices count.
    start: usize,
}

impl Sizes {
    pub fn params() -> [Param; 2] {
        [Param::optional("size", Type::Integer), Param::optional("overlap", Type::Integer)]
    }

    pub fn read(args: &Value) -> Result<Self, Error> {
        let size = number(args, "size", 1..=MAX_SIZE)?.unwrap_or(SIZE);
        Ok(Self { size, overlap: number(args, "overlap", 0..=size - 1)?.unwrap_or(0) })
    }

    pub fn check(site: &mut Site<'_>) {
        check_known(site, "size", |args| number(args, "size", 1..=MAX_SIZE));
        let is_size_known = site.known.get("size").is_some() == site.args.get("size").is_some();
        if is_size_known && number(&site.known.clone().into(), "size", 1..=MAX_SIZE).is_ok() {
            check_known(site, "overlap", Self::read);
        }
    }

    pub async fn split(self, context: &Context, text: Arc<str>) -> Result<Vec<Piece>, Failure> {
        if text.len() > MAX_TEXT {
            return Err(invalid(format!("`text` is longer than {} MB", MAX_TEXT >> 20)).into());
        }
        let config = ChunkConfig::new(self.size).with_overlap(self.overlap).map_err(|why| invalid(why.to_string()))?;
        let (splitter, watcher) = (MarkdownSplitter::new(config), context.clone());
        let work = move || {
            let (mut pieces, mut at, (mut bytes, mut start)) = (Vec::new(), 0, (0, 0));
            while at < text.len() && pieces.len() <= MAX_CHUNKS {
                if watcher.is_cancelled() {
                    return Err(Failure::Stopped);
                }
                let (chunks, used) = first_chunks(&splitter, &text[at..], self.size);
                for (offset, chunk) in chunks.into_iter().map(|(offset, chunk)| (at + offset, chunk)) {
                    let between = text[bytes.min(offset)..bytes.max(offset)].chars().count();
                    (bytes, start) = (offset, if offset < bytes { start - between } else { start + between });
                    pieces.push(Piece { text: chunk.into(), start });
                }
                at += used;
            }
            Ok(pieces)
        };
        let pieces = context.blocking(work).await??;
        let too_many =
            || invalid(format!("that makes more than {MAX_CHUNKS} chunks")).hint("raise `size`, or lower `overlap`");
        Ok(Some(pieces).filter(|pieces| pieces.len() <= MAX_CHUNKS).ok_or_else(too_many)?)
    }
}

/// Some chunks from the start of `text` with their offsets, and the offset of what is left.
fn first_chunks<'a>(
    splitter: &MarkdownSplitter<Characters>,
    text: &'a str,
    size: usize,
) -> (Vec<(usize, &'a str)>, usize) {
    let end = text.char_indices().nth(WINDOW * size).map_or(text.len(), |(end, _)| end);
    let mut chunks = Vec::from_iter(splitter.chunk_indices(&text[..end]));
    // The end of the window may have shaped the last two, so they are made again.
    let kept = chunks.len().saturating_sub(2);
    match chunks.get(kept).map(|(offset, _)| *offset).filter(|offset| *offset > 0 && end < text.len()) {
        Some(offset) => {
            chunks.truncate(kept);
            (chunks, offset)
        }
        None => (chunks, end),
    }
}

impl Op for Split {
    fn signature(&self) -> Signature {
        let params = [Param::required("text", Type::String)].into_iter().chain(Sizes::params()).collect();
        let piece = Type::record([("text", Type::String), ("start", Type::Integer), ("end", Type::Integer)]);
        Signature {
            refine: Some(Sizes::check),
            ..Signature::new("split", Arguments::Named(params), Effect::Read, Type::list(piece))
        }
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        Box::pin(async move {
            let pieces = Sizes::read(&args)?.split(&context, text(&args, "text")?.into()).await?;
            let value = |Piece { text, start }: Piece| {
                let end = (start + text.chars().count()) as u64;
                Value::object([("text", Value::String(text)), ("start", (start as u64).into()), ("end", end.into())])
            };
            Ok(pieces.into_iter().map(value).collect())
        })
    }
}
