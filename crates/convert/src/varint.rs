//! The encoding of numbers that the binary formats share.

/// Appends a number in LEB128, which protobuf calls a varint.
#[inline]
pub fn push_varint(bytes: &mut Vec<u8>, number: u64) {
    leb128::write::unsigned(bytes, number).expect("a vector takes any bytes");
}
