//! Recognises a binary's code in other memory. Programs copy it there to have it on huge pages.

use std::ops::Range;

use rprof_address::{FileOffset, LinkAddress, LoadBias, PAGE, RuntimeAddress};

use super::{Binary, slice};

/// So many pieces of code are compared, each of so many bytes.
const PIECES: u64 = 8;
const PIECE: u64 = 256;

impl Binary {
    /// Whether memory holds the code that is at these `addresses`. `read` takes such an
    /// address, fills what it can, and says how much that was. `None` if the memory is gone or blank.
    pub fn is_copied_to(
        &self,
        addresses: Range<LinkAddress>,
        read: impl Fn(LinkAddress, &mut [u8]) -> usize,
    ) -> Option<bool> {
        let (mut same, mut other) = (0, 0);
        for segment in self.headers.segments.iter().filter(|segment| segment.executable) {
            let Some(code) = slice(self.bytes(), &segment.offsets) else { continue };
            let start = addresses.start.0.saturating_sub(segment.address);
            let end = addresses.end.0.saturating_sub(segment.address).min(code.len() as u64);
            let step = (end.saturating_sub(start) / PIECES).max(PIECE);
            for at in (start..end).step_by(step as usize) {
                let expected = &code[at as usize..end.min(at + PIECE) as usize];
                let found = &mut [0; PIECE as usize][..expected.len()];
                read(LinkAddress(segment.address) + at, found);
                if found.iter().any(|&byte| byte != 0) {
                    *if found == expected { &mut same } else { &mut other } += 1;
                }
            }
        }
        // A breakpoint or a relocation may have changed some.
        (same + other > 0).then_some(same > other)
    }

    /// Where its executable segments may be, given that `offsets` of the file are mapped at
    /// `start`: the pages of each, and their file offset. A page that segments share leaves a choice.
    pub fn code_beside(
        &self,
        start: RuntimeAddress,
        offsets: Range<FileOffset>,
    ) -> Vec<(Range<RuntimeAddress>, FileOffset)> {
        let mut candidates = Vec::new();
        for (known, _) in self.segments_in(&offsets) {
            let known_offset = FileOffset(known.offsets.start) + self.start_in_file();
            let bias =
                LoadBias::new(start + (known_offset - offsets.start), LinkAddress(known.address));
            for code in self.headers.segments.iter().filter(|segment| segment.executable) {
                let RuntimeAddress(address) = bias.runtime(LinkAddress(code.address));
                let end = address.saturating_add(code.offsets.end - code.offsets.start);
                let offset = code.offsets.start.wrapping_add(self.start_in_file());
                let pages = [address / PAGE * PAGE, end.div_ceil(PAGE).saturating_mul(PAGE)]
                    .map(RuntimeAddress);
                candidates.push((pages[0]..pages[1], FileOffset(offset / PAGE * PAGE)));
            }
        }
        candidates
    }
}
