//! Which trace a run belongs to, and whether it is sampled. Every process works out the same from the journal.

use sprag_core::journal::Creation;

pub(super) type TraceId = [u8; 16];
pub(super) type SpanId = [u8; 8];

/// What a W3C `traceparent` says.
#[derive(Clone, Copy)]
pub(super) struct Parent {
    pub trace: TraceId,
    pub span: SpanId,
    is_sampled: bool,
}

impl Parent {
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.trim_matches([' ', '\t']).split('-');
        let mut field = |digits: usize| {
            let is_hex = |field: &&str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(fields.next().filter(|field| field.len() == digits).filter(is_hex)?, 16).ok()
        };
        let (version, trace, span, flags) = (field(2)?, field(32)?, u64::try_from(field(16)?).ok()?, field(2)?);
        // A later version may have further fields.
        let is_valid = version != 0xff && trace != 0 && span != 0 && (version > 0 || fields.next().is_none());
        is_valid.then(|| Self { trace: trace.to_be_bytes(), span: span.to_be_bytes(), is_sampled: flags & 1 == 1 })
    }
}

/// A `traceparent` as a run records it. One that is malformed is ignored, as W3C Trace Context requires.
pub fn traceparent(text: &str) -> Option<String> {
    let Parent { trace, span, is_sampled } = Parent::parse(text)?;
    Some(format!(
        "00-{:032x}-{:016x}-{:02x}",
        u128::from_be_bytes(trace),
        u64::from_be_bytes(span),
        u8::from(is_sampled)
    ))
}

#[derive(Clone, Copy)]
pub(super) struct Sampler {
    /// The share of traces that are kept.
    pub ratio: f64,
    /// A `traceparent` decides in its place.
    pub follows_parent: bool,
}

impl Sampler {
    /// The run's trace and the span above the run, unless it is not sampled.
    pub fn place(self, creation: &Creation) -> Option<(TraceId, Option<SpanId>)> {
        let parent = creation.traceparent.as_deref().and_then(Parent::parse);
        let trace = parent.map_or_else(|| derive(&["trace", &creation.nonce]), |parent| parent.trace);
        // W3C has the last seven bytes be the random ones.
        let draw = u128::from_be_bytes(trace) % (1 << 56);
        let is_drawn = draw < (self.ratio * (1_u64 << 56) as f64) as u128;
        let is_sampled = parent.filter(|_| self.follows_parent).map_or(is_drawn, |parent| parent.is_sampled);
        is_sampled.then_some((trace, parent.map(|parent| parent.span)))
    }
}

/// `seq` is that of the span's first event. It tells apart the spans of a step whose block is tried again.
pub(super) fn span_id(nonce: &str, address: &str, seq: u64) -> SpanId {
    derive(&["span", nonce, address, &seq.to_string()])
}

fn derive<const N: usize>(parts: &[&str]) -> [u8; N] {
    let hash = blake3::hash(parts.join("\n").as_bytes());
    std::array::from_fn(|at| hash.as_bytes()[at])
}

#[cfg(test)]
mod tests {
    use super::traceparent;

    #[test]
    fn only_a_well_formed_traceparent_is_kept() {
        let (trace, span) = ("0af7651916cd43dd8448eb211c80319c", "00ad6b7169203331");
        let sampled = format!("00-{trace}-{span}-01");
        for text in [sampled.clone(), format!(" 00-{trace}-{span}-03\t"), format!("07-{trace}-{span}-01-more")] {
            assert_eq!(traceparent(&text).as_ref(), Some(&sampled), "{text}");
        }
        for text in [
            String::new(),
            sampled.to_uppercase(),
            format!("{sampled}-more"),
            format!("ff-{trace}-{span}-01"),
            format!("00-{trace}-{span}-+1"),
            format!("00-{trace}-{span}"),
            format!("00-{:032}-{span}-01", 0),
            format!("00-{trace}-{:016}-01", 0),
        ] {
            assert_eq!(traceparent(&text), None, "{text}");
        }
    }
}
