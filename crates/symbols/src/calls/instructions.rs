//! A stretch of a binary's code, to be decoded.

use std::borrow::Cow;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction};
use rprof_unwind::{Image, Section};

use crate::Binary;

pub(super) struct Instructions<'a> {
    bitness: u32,
    address: u64,
    bytes: Cow<'a, [u8]>,
}

impl<'a> Instructions<'a> {
    pub fn read(binary: &'a Binary, extent: Range<u64>) -> Self {
        let bitness = 8 * binary.word_size() as u32;
        Self { bitness, address: extent.start, bytes: binary.code(extent) }
    }

    pub fn decode(&self, extent: Range<u64>) -> impl Iterator<Item = Instruction> {
        let bytes = Section { address: self.address, bytes: &self.bytes }.at(extent.clone());
        Decoder::with_ip(self.bitness, bytes, extent.start, DecoderOptions::NONE).into_iter()
    }
}
