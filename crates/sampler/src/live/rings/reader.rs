//! Takes the records out of one ring, so that its room is free before any work is done on them.
//! Only a large stack is read where it lies, and only while no slow work is to be expected.
//!
//! The recorder's thread does that itself, one record at a time. While it is held up, other threads
//! move the records to a backlog. Nobody takes a lock, since its holder could be preempted for a
//! second on a machine with a thousand runnable threads.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::sync::Arc;

use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;

use crate::decode::Raw;
use crate::sys::{Arena, Block, BlockList, PAGE, Ring};

/// The bytes that the backlogs of all rings may hold. Past that, the kernel loses records.
pub const MOST_BACKLOG: u32 = 256 << 20;

/// Stacks leave this much of it to the other records.
const KEPT_FREE: usize = 16 << 20;

/// A chunk ends with the record that brings it to this many bytes. A drainer can be preempted at any
/// time, and the next has to copy again what it has not finished.
const CHUNK: usize = 32 << 10;

/// Each time that the backlog grows by this much, half as many samples keep their stacks.
const THINNING_STEP: usize = 24 << 20;
const MOST_THINNING: u8 = 5;

/// Copying more than this costs more than unwinding it.
const LARGE: usize = 6 << 10;

const WORD: usize = 8;

/// In a moved sample, this spare byte of `perf_event_header.type` says what it stands for: 0 for
/// itself, `n` for 2ⁿ samples, and [`STUB`] for none.
const MARK: usize = 3;
const STUB: u8 = u8::MAX;

/// What the records of a ring can be like.
#[derive(Clone, Copy)]
pub struct RecordSizes {
    pub longest: usize,
    /// If samples end with PERF_SAMPLE_STACK_USER: the most bytes that come before the stack.
    pub before_stack: Option<usize>,
    /// If samples may be thinned out: the bytes that are left of the others.
    pub stub: Option<usize>,
}

/// The side of a ring that every thread sees.
pub struct SharedRing {
    pub ring: Ring,
    pub sizes: RecordSizes,
    /// Each block is a [`Chunk`].
    moved: BlockList,
}

/// Records that were moved out of a ring. The bytes are `start`, `end` and `was_full` as words, and
/// then for each record its last word and its [`Extent::used`] bytes.
struct Chunk {
    /// The position of the record at `cursor`.
    start: u64,
    end: u64,
    bytes: Block,
    cursor: usize,
    /// The head, if the ring was full before these were moved, or else 0.
    full_at: u64,
}

impl Chunk {
    const HEADER: usize = 3 * WORD;

    fn read(bytes: Block) -> Chunk {
        let [start, end, full_at] = [0, 1, 2].map(|at| u64::from_le_bytes(bytes.as_chunks().0[at]));
        Chunk { start, end, bytes, cursor: Chunk::HEADER, full_at }
    }

    /// From `cursor` on.
    fn records(&self, sizes: RecordSizes) -> impl Iterator<Item = Moved<'_>> {
        let moved = move |position, cursor: usize| {
            let (&last_word, record) = self.bytes[cursor..].split_first_chunk()?;
            let extent = sizes.extent(*record.first_chunk()?, last_word);
            let (bytes, next_cursor) = (&record[..extent.used], cursor + WORD + extent.used);
            Some(Moved { position, extent, last_word, bytes, next_cursor })
        };
        successors(moved(self.start, self.cursor), move |it| {
            (it.end() < self.end).then(|| moved(it.end(), it.next_cursor))?
        })
    }
}

/// A record in a [`Chunk`].
struct Moved<'c> {
    position: u64,
    extent: Extent,
    last_word: [u8; WORD],
    bytes: &'c [u8],
    next_cursor: usize,
}

impl Moved<'_> {
    fn end(&self) -> u64 {
        self.position + self.extent.length as u64
    }

    /// Returns how many samples it stands for.
    fn copy_to(&self, record: &mut Vec<u8>) -> u64 {
        let room = room_for(record, &self.extent, self.last_word);
        room.copy_from_slice(self.bytes);
        1_u64.unbounded_shl(std::mem::take(&mut room[MARK]).into())
    }
}

/// A sample has room for the whole stack copy, however small the stack. Its last word, `dyn_size`,
/// tells how much of that room is used.
struct Extent {
    length: usize,
    used: usize,
}

impl RecordSizes {
    fn extent(&self, header: [u8; WORD], last_word: [u8; WORD]) -> Extent {
        let length = Raw::length(header);
        let is_sample = header[..MARK] == PERF_RECORD_SAMPLE.to_le_bytes()[..MARK];
        let before_stack = self.before_stack.filter(|_| is_sample).unwrap_or(length);
        let used = before_stack.saturating_add(u64::from_le_bytes(last_word) as usize);
        let used = self.stub.filter(|_| header[MARK] == STUB).unwrap_or(used);
        Extent { length, used: used.min(length) }
    }
}

impl SharedRing {
    /// The record at `position` and its last word. `None` if it has been overwritten with nonsense.
    fn measure(&self, position: u64) -> Option<(Extent, [u8; WORD])> {
        let (mut header, mut last_word) = ([0; WORD], [0; WORD]);
        self.ring.copy(position, &mut header);
        self.ring.copy(position + Raw::length(header).checked_sub(WORD)? as u64, &mut last_word);
        Some((self.sizes.extent(header, last_word), last_word))
    }

    fn is_full(&self, tail: u64, head: u64) -> bool {
        head > tail && (head - tail) as usize + self.sizes.longest > self.ring.size()
    }

    /// Moves the records to the backlog if they fill a quarter of the ring. Returns whether they do.
    pub fn drain_if_filling(&self) -> bool {
        // In this order, a pause between the two cannot make the ring look full.
        let (head, tail) = (self.ring.head(), self.ring.tail());
        if (head.saturating_sub(tail) as usize) < self.ring.size() / 4 {
            return false;
        }
        let full_at = if self.is_full(tail, head) { head } else { 0 };
        while !self.ring.is_lent()
            && let Some((bytes, end)) = self.copy_chunk(head, full_at)
        {
            // It is sent first, so that whatever the tail has passed can be found.
            self.moved.push(bytes);
            self.ring.release(end);
        }
        true
    }

    /// Copies the oldest records before `head`, and returns the position after them.
    ///
    /// If the recorder stays behind, only a few of the samples keep their stacks, and each
    /// stands for more. The others remain as stubs, which tell how long their threads ran.
    fn copy_chunk(&self, head: u64, full_at: u64) -> Option<(Block, u64)> {
        let (start, backlog) = (self.ring.tail(), self.moved.arena.used());
        if self.sizes.before_stack.is_some() && backlog > MOST_BACKLOG as usize - KEPT_FREE {
            return None;
        }
        let thinning = (backlog / THINNING_STEP).min(MOST_THINNING.into()) as u8;
        let moved = |position| {
            let (mut extent, last_word) = self.measure(position).filter(|_| position < head)?;
            let mut mark = 0;
            // Only a sample with a stack is longer than a path can make a record.
            if let Some(stub) = self.sizes.stub.filter(|_| extent.length > 2 * PAGE) {
                let is_kept = is_kept(position / extent.length as u64, thinning);
                (mark, extent.used) = if is_kept { (thinning, extent.used) } else { (STUB, stub) };
            }
            Some((position, extent, mark, last_word))
        };
        let records =
            || successors(moved(start), |(at, extent, ..)| moved(at + extent.length as u64));
        let sums = records().scan(0, |size, (position, extent, ..)| {
            (*size < CHUNK).then(|| *size += WORD + extent.used)?;
            Some((*size, position + extent.length as u64))
        });
        let (size, end) = sums.last()?;
        let mut bytes = self.moved.arena.take(Chunk::HEADER + size)?;
        let (header, mut room) = bytes.split_at_mut(Chunk::HEADER);
        header.copy_from_slice([start, end, full_at].map(u64::to_le_bytes).as_flattened());
        for (position, extent, mark, last_word) in records().take_while(|it| it.0 < end) {
            room.split_off_mut(..WORD)?.copy_from_slice(&last_word);
            let record = room.split_off_mut(..extent.used)?;
            self.ring.copy(position, record);
            record[MARK] = mark;
        }
        self.ring.still_holds(start).then_some((bytes, end))
    }
}

/// True for one `index` in 2ⁿ. Steps of the golden ratio follow no rhythm of the target, and unlike
/// chance they keep the total right.
fn is_kept(index: u64, n: u8) -> bool {
    index.wrapping_mul(0x9e37_79b9_7f4a_7c15).leading_zeros() >= n.into()
}

/// The recorder's side of a ring.
pub struct Reader {
    pub shared: Arc<SharedRing>,
    /// By their ends. They may overlap.
    backlog: BTreeMap<u64, Chunk>,
    /// The position after `record`, and the head at the latest [`Reader::look`].
    next: u64,
    head: u64,
    /// The position after the latest record of [`Reader::preview`].
    previewed: u64,
    /// The heads at which the ring was found full.
    full_at: BTreeSet<u64>,
    record: Vec<u8>,
    /// Of `record`, or 0 if it has been read.
    length: usize,
    /// Only the first fields of `record` have been copied, and `next` is still its start.
    is_partial: bool,
    /// How many samples `record` stands for. If none, only its first fields are there.
    stands_for: u64,
}

impl Reader {
    /// `arena` is shared by all rings.
    pub fn new(ring: Ring, sizes: RecordSizes, arena: Arc<Arena>) -> Reader {
        let shared = Arc::new(SharedRing { ring, sizes, moved: BlockList::new(arena) });
        let (backlog, full_at, record) = Default::default();
        Reader {
            shared,
            backlog,
            next: 0,
            head: 0,
            previewed: 0,
            full_at,
            record,
            length: 0,
            is_partial: false,
            stands_for: 1,
        }
    }

    /// Takes note of what has been written so far.
    pub fn look(&mut self) {
        self.receive();
        let tail = self.shared.ring.tail();
        self.head = self.shared.ring.head();
        if self.shared.is_full(tail, self.head) {
            self.full_at.insert(self.head);
        }
    }

    /// The oldest record of those that [`Reader::look`] found, at least as far as its stamp.
    pub fn peek(&mut self) -> Option<Raw<'_>> {
        if self.length == 0 && self.next < self.head {
            self.load(true);
        }
        (self.length > 0).then(|| Raw(&self.record[..self.length]))
    }

    /// Shows `read` that record, and how many samples it stands for. The unused room in a sample
    /// holds anything. If `may_stall`, the ring is not held up for it, unless a preview has done the
    /// slow work.
    pub fn read(&mut self, may_stall: bool, mut read: impl FnMut(Raw, u64)) {
        let (ring, may_stall) = (&self.shared.ring, may_stall && self.next >= self.previewed);
        if self.is_partial && !may_stall && ring.lend(self.next, self.length, |it| read(Raw(it), 1))
        {
            return self.release_record(self.length);
        }
        if self.is_partial {
            self.load(false);
        }
        read(Raw(&self.record[..self.length]), self.stands_for);
    }

    fn load(&mut self, may_be_partial: bool) {
        (self.stands_for, self.is_partial) = (1, false);
        let length = self.copy_from_ring(may_be_partial).or_else(|| self.copy_from_backlog());
        self.length = length.expect("what the tail has passed is in the backlog");
    }

    fn release_record(&mut self, length: usize) {
        self.next += length as u64;
        let ring = &self.shared.ring;
        ring.release(self.next);
        // Samples are equally long. This fetches the start and the last word of the next.
        if self.next < self.head && length > LARGE {
            ring.prefetch(self.next, 12);
            ring.prefetch(self.next + (length - WORD) as u64, 1);
        }
    }

    /// Returns whether the ring was full after that record, so that later ones may have been lost.
    /// The kernel tells of a loss only with the next record that fits.
    pub fn pop(&mut self) -> bool {
        self.length = 0;
        self.free_backlog();
        self.full_at.extract_if(..=self.next, |_| true).count() > 0
    }

    fn receive(&mut self) {
        for chunk in self.shared.moved.take_all().into_iter().map(Chunk::read) {
            self.full_at.extend(Some(chunk.full_at).filter(|&it| it > self.next));
            // Of two with one end, the one that begins earlier has everything.
            if self.backlog.get(&chunk.end).is_none_or(|other| chunk.start < other.start) {
                self.backlog.insert(chunk.end, chunk);
            }
        }
        self.free_backlog();
    }

    fn free_backlog(&mut self) {
        self.backlog.extract_if(..=self.next, |_, _| true).for_each(drop);
    }

    fn copy_from_ring(&mut self, may_be_partial: bool) -> Option<usize> {
        let ring = &self.shared.ring;
        ring.still_holds(self.next).then_some(())?;
        let (mut extent, last_word) = self.shared.measure(self.next)?;
        let is_left = may_be_partial && (extent.used > LARGE || self.next < self.previewed);
        let fields = self.shared.sizes.before_stack.filter(|_| is_left);
        extent.used = fields.unwrap_or(extent.used).min(extent.used);
        ring.copy(self.next, room_for(&mut self.record, &extent, last_word));
        ring.still_holds(self.next).then_some(())?;
        self.is_partial = fields.is_some();
        if !self.is_partial {
            self.release_record(extent.length);
        }
        Some(extent.length)
    }

    fn copy_from_backlog(&mut self) -> Option<usize> {
        self.receive();
        let mut later = self.backlog.range_mut(self.next + 1..).map(|(_, chunk)| chunk);
        let chunk = later.find(|chunk| chunk.start <= self.next)?;
        let moved = chunk.records(self.shared.sizes).find(|it| it.position == self.next)?;
        let length = moved.extent.length;
        (self.stands_for, self.next) = (moved.copy_to(&mut self.record), moved.end());
        (chunk.start, chunk.cursor) = (self.next, moved.next_cursor);
        Some(length)
    }

    /// Shows `see` the records that [`Reader::look`] found and that it was not shown before, and
    /// leaves them to be read. It skips stubs, and ends early if records are moved meanwhile.
    /// `may_stall` is as for [`Reader::read`].
    pub fn preview(&mut self, may_stall: bool, room: &mut Vec<u8>, mut see: impl FnMut(Raw)) {
        let (SharedRing { ring, sizes, .. }, position) = (&*self.shared, &mut self.previewed);
        *position = self.next.max(*position);
        for moved in self.backlog.range(*position + 1..).flat_map(|(_, it)| it.records(*sizes)) {
            if moved.position == *position {
                *position = moved.end();
                if moved.copy_to(room) > 0 {
                    see(Raw(&room[..moved.extent.length]));
                }
            }
        }
        while *position < self.head
            && let Some((extent, last_word)) = self.shared.measure(*position)
        {
            if may_stall || !ring.lend(*position, extent.length, |it| see(Raw(it))) {
                ring.copy(*position, room_for(room, &extent, last_word));
                if !ring.still_holds(*position) {
                    break;
                }
                see(Raw(&room[..extent.length]));
            }
            *position += extent.length as u64;
        }
    }
}

/// Puts the last word of a record in its place, and returns the place of its used bytes.
fn room_for<'r>(record: &'r mut Vec<u8>, extent: &Extent, last_word: [u8; WORD]) -> &'r mut [u8] {
    record.resize(record.len().max(extent.length), 0);
    record[extent.length - WORD..extent.length].copy_from_slice(&last_word);
    &mut record[..extent.used]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_samples_that_are_kept_stand_for_all(first in 0..1_u64 << 40, n in 0..=MOST_THINNING) {
            let kept = (first..first + 10_000).filter(|&index| is_kept(index, n)).count();
            prop_assert!((kept << n).abs_diff(10_000) <= 5 << n, "{kept}");
        }
    }
}
