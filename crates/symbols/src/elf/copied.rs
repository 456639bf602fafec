//! Recognises a binary's code in other memory. Programs copy it there to have it on huge pages.

use std::ops::Range;

use super::{Binary, PAGE, slice};

/// So many pieces of code are compared, each of so many bytes.
const PIECES: u64 = 8;
const PIECE: u64 = 256;

impl Binary {
    /// Whether memory holds the code that is at these link-time `addresses`. `read` takes such an
    /// address, fills what it can, and says how much that was. `None` if the memory is gone or blank.
    pub fn is_copied_to(
        &self,
        addresses: Range<u64>,
        read: impl Fn(u64, &mut [u8]) -> usize,
    ) -> Option<bool> {
        let (mut same, mut other) = (0, 0);
        for segment in self.headers.segments.iter().filter(|segment| segment.executable) {
            let Some(code) = slice(self.bytes(), &segment.offsets) else { continue };
            let start = addresses.start.saturating_sub(segment.address);
            let end = addresses.end.saturating_sub(segment.address).min(code.len() as u64);
            let step = (end.saturating_sub(start) / PIECES).max(PIECE);
            for at in (start..end).step_by(step as usize) {
                let expected = &code[at as usize..end.min(at + PIECE) as usize];
                let found = &mut [0; PIECE as usize][..expected.len()];
                read(segment.address.wrapping_add(at), found);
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
    pub fn code_beside(&self, start: u64, offsets: Range<u64>) -> Vec<(Range<u64>, u64)> {
        let mut candidates = Vec::new();
        for (known, _) in self.segments_in(&offsets) {
            let known_offset = known.offsets.start.wrapping_add(self.start_in_file());
            let loaded_at = start.wrapping_add(known_offset.wrapping_sub(offsets.start));
            for code in self.headers.segments.iter().filter(|segment| segment.executable) {
                let address = code.address.wrapping_add(loaded_at.wrapping_sub(known.address));
                let end = address.saturating_add(code.offsets.end - code.offsets.start);
                let offset = code.offsets.start.wrapping_add(self.start_in_file());
                let pages = address / PAGE * PAGE..end.div_ceil(PAGE).saturating_mul(PAGE);
                candidates.push((pages, offset / PAGE * PAGE));
            }
        }
        candidates
    }
}
