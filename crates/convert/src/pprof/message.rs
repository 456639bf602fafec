//! Protobuf's wire format. Samples are written one by one, as a whole profile may not fit memory.

use crate::varint::push_varint;

const VARINT: u64 = 0;
const LENGTH_DELIMITED: u64 = 2;

/// Some fields of a message. Two of them written in a row are one message.
#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn number(mut self, field: u64, value: impl Into<u64>) -> Self {
        push_varint(&mut self.0, field << 3 | VARINT);
        push_varint(&mut self.0, value.into());
        self
    }

    /// A string, a message or packed numbers.
    pub fn bytes(mut self, field: u64, value: &[u8]) -> Self {
        push_varint(&mut self.0, field << 3 | LENGTH_DELIMITED);
        push_varint(&mut self.0, value.len() as u64);
        self.0.extend_from_slice(value);
        self
    }

    pub fn message(self, field: u64, value: Message) -> Self {
        self.bytes(field, &value.0)
    }
}
