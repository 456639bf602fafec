//! The pieces of code that have come to one address. A busy runtime can make any number of them.

use super::{JitCode, UNCLEAR};

#[derive(Default)]
pub(super) struct Succession {
    pieces: Vec<JitCode>,
    /// The serial below which none is kept.
    pub first: u64,
    /// The earliest time of those that were left out for being too many.
    pub unclear_since: Option<u64>,
}

impl Succession {
    /// They may come in any order.
    pub fn add(&mut self, code: JitCode) {
        if code.serial >= self.first {
            self.pieces.push(code);
        } else if let Some(since) = &mut self.unclear_since {
            *since = code.since.start.min(*since);
        }
    }

    /// Says that the pieces before `serial` do not matter.
    pub fn begin_at(&mut self, serial: u64) {
        if serial >= self.first {
            (self.first, self.unclear_since) = (serial, None);
            self.pieces.retain(|piece| piece.serial >= serial);
        }
    }

    pub fn keep_latest(&mut self, count: usize) {
        let Some(surplus @ 1..) = self.pieces.len().checked_sub(count) else { return };
        self.first = self.pieces.select_nth_unstable_by_key(surplus, |it| it.serial).1.serial;
        let times = self.pieces.drain(..surplus).map(|piece| piece.since.start);
        self.unclear_since = times.chain(self.unclear_since).min();
        self.pieces.shrink_to(count);
    }

    /// In the order of the file. One that is called [`UNCLEAR`] stands for those that were too many.
    pub fn into_sorted(mut self) -> Vec<JitCode> {
        self.pieces.sort_unstable_by_key(|piece| piece.serial);
        if let Some(since) = self.unclear_since {
            let JitCode { serial, addresses, since: next, .. } = &self.pieces[0];
            let unclear = JitCode::new(addresses.clone(), since..next.start, UNCLEAR.into());
            self.pieces.insert(0, JitCode { serial: serial - 1, ..unclear });
        }
        self.pieces
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_pieces_leave_one_stretch_of_doubt() {
        let mut succession = Succession::default();
        let piece = |serial| JitCode { serial, ..JitCode::new(0..8, serial..serial, "f".into()) };
        [5, 9, 6, 7].into_iter().for_each(|serial| succession.add(piece(serial)));
        succession.keep_latest(2);
        [8, 3].into_iter().for_each(|serial| succession.add(piece(serial)));
        let kept = succession.into_sorted();
        let kept = Vec::from_iter(kept.iter().map(|it| (it.since.clone(), &*it.name)));
        assert_eq!(kept, [(3..7, UNCLEAR), (7..7, "f"), (8..8, "f"), (9..9, "f")]);
    }
}
