//! The pieces of code that are new to each frame. A symbolizer that has fallen behind a busy runtime
//! finds any number of them at once.

use std::collections::BTreeMap;

use super::{JitCode, UNCLEAR};

/// Past this many, a frame with several keeps only its first and its last.
const MOST_MATCHES: usize = 1 << 18;

pub(super) struct Matches<K> {
    by_frame: BTreeMap<K, Pieces>,
    added: usize,
}

#[derive(Default)]
struct Pieces {
    code: Vec<JitCode>,
    has_gap: bool,
}

impl Pieces {
    fn keep_ends(&mut self) {
        if self.code.len() > 2 {
            self.code.sort_unstable_by_key(|piece| piece.serial);
            self.code.drain(1..self.code.len() - 1);
            self.code.shrink_to_fit();
            self.has_gap = true;
        }
    }
}

impl<K: Copy + Ord> Matches<K> {
    pub fn new() -> Self {
        Self { by_frame: BTreeMap::new(), added: 0 }
    }

    /// They may come in any order.
    pub fn add(&mut self, frame: K, code: JitCode) {
        self.by_frame.entry(frame).or_default().code.push(code);
        self.added += 1;
        if self.added.is_multiple_of(MOST_MATCHES) {
            self.by_frame.values_mut().for_each(Pieces::keep_ends);
        }
    }

    /// By frame, and in the order of the file. Before a gap stands [`UNCLEAR`] code, which may have
    /// come at any time up to the piece after it.
    pub fn into_sorted(self) -> Vec<(K, JitCode)> {
        let mut all = Vec::new();
        for (frame, mut pieces) in self.by_frame {
            if pieces.has_gap {
                pieces.keep_ends();
                let [first, last] = &mut pieces.code[..] else { unreachable!("it has two ends") };
                (first.name, first.since.end) =
                    (UNCLEAR.into(), first.since.end.max(last.since.start));
            }
            pieces.code.sort_unstable_by_key(|piece| piece.serial);
            all.extend(pieces.code.into_iter().map(|code| (frame, code)));
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_pieces_leave_one_stretch_of_doubt() {
        let mut matches = Matches::new();
        let piece = |serial| JitCode { serial, ..JitCode::new(0..8, serial..serial, "f".into()) };
        matches.add('a', piece(5));
        let last = MOST_MATCHES as u64 + 9;
        (0..=last).rev().for_each(|serial| matches.add('b', piece(serial)));
        let kept = matches.into_sorted();
        let kept =
            Vec::from_iter(kept.iter().map(|(frame, it)| (*frame, it.since.clone(), &*it.name)));
        assert_eq!(kept, [('a', 5..5, "f"), ('b', 0..last, UNCLEAR), ('b', last..last, "f")]);
    }
}
