//! The few protobuf messages of OTLP that an export needs. The field numbers are those of `opentelemetry.proto`, v1.

use sprag_core::{Time, Value};

use super::ids::{SpanId, TraceId};

pub(super) type Attributes = Vec<(&'static str, Value)>;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Internal = 1,
    Client = 3,
}

pub(super) struct Span {
    pub trace: TraceId,
    pub id: SpanId,
    pub parent: Option<SpanId>,
    pub name: String,
    pub kind: Kind,
    pub start: Time,
    pub end: Time,
    /// Those that are null are unknown, and left out.
    pub attributes: Attributes,
    /// The message of an error status.
    pub error: Option<String>,
}

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const SIZED: u64 = 2;
const STATUS_ERROR: u64 = 2;

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut number: u64) -> Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    fn number(self, field: u64, number: u64) -> Self {
        self.varint(field << 3 | VARINT).varint(number)
    }

    fn fixed(self, field: u64, bits: u64) -> Self {
        self.varint(field << 3 | FIXED_64).raw(&bits.to_le_bytes())
    }

    fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        self.varint(field << 3 | SIZED).varint(bytes.as_ref().len() as u64).raw(bytes.as_ref())
    }

    fn each(self, field: u64, all: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        all.into_iter().fold(self, |message, bytes| message.bytes(field, bytes))
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn any_value(value: &Value) -> Message {
    let any = Message::default();
    match (value, value.as_i64()) {
        (_, Some(number)) if matches!(value, Value::Integer(_)) => any.number(3, number.cast_unsigned()),
        (Value::Float(number), _) => any.fixed(4, number.to_bits()),
        (Value::List(list), _) => any.bytes(5, Message::default().each(1, list.iter().map(any_value))),
        _ => any.bytes(1, &*value.to_text()),
    }
}

fn key_value(key: &str, value: &Value) -> Message {
    Message::default().bytes(1, key).bytes(2, any_value(value))
}

impl Span {
    pub fn encode(&self) -> Vec<u8> {
        let nanos = |time: Time| time.0.max(0).cast_unsigned().saturating_mul(1_000_000);
        let known = self.attributes.iter().filter(|(_, value)| *value != Value::Null);
        let status = self.error.iter().map(|why| Message::default().bytes(2, why).number(3, STATUS_ERROR));
        Message::default()
            .bytes(1, self.trace)
            .bytes(2, self.id)
            .each(4, self.parent)
            .bytes(5, &self.name)
            .number(6, self.kind as u64)
            .fixed(7, nanos(self.start))
            .fixed(8, nanos(self.end.max(self.start)))
            .each(9, known.map(|(key, value)| key_value(key, value)))
            .each(15, status)
            .0
    }
}

/// An `ExportTraceServiceRequest` of spans that are encoded.
pub(super) fn request(resource: &[(String, String)], spans: &[Vec<u8>]) -> Vec<u8> {
    let resource = Message::default().each(1, resource.iter().map(|(key, text)| key_value(key, &text.as_str().into())));
    let scope = Message::default().bytes(1, "sprag").bytes(2, env!("CARGO_PKG_VERSION"));
    let scope_spans = Message::default().bytes(1, scope).each(2, spans);
    Message::default().bytes(1, Message::default().bytes(1, resource).bytes(2, scope_spans)).0
}

/// `partial_success.rejected_spans` of an `ExportTraceServiceResponse`, if it has that.
pub(super) fn rejected(response: &[u8]) -> Option<u64> {
    let (_, partial) = first_field(response, SIZED)?;
    first_field(partial, VARINT).map(|(count, _)| count)
}

/// The number or the bytes of field 1.
fn first_field(mut message: &[u8], wire_type: u64) -> Option<(u64, &[u8])> {
    loop {
        let (tag, number) = (take_varint(&mut message)?, take_varint(&mut message)?);
        let size = match tag & 7 {
            VARINT => 0,
            SIZED => usize::try_from(number).ok()?,
            _ => return None,
        };
        let bytes = message.split_off(..size)?;
        if tag == 1 << 3 | wire_type {
            return Some((number, bytes));
        }
    }
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|byte| *byte < 0x80)?;
    Some(bytes.split_off(..=last)?.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}
