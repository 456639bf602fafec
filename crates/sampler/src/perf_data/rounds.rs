//! Puts the records of all CPUs in order of time, while holding only a few of them.
//!
//! perf empties one ring after the other, and marks each round. A record can be older than some
//! of the round before its own, but not than any of the round before that.

use std::io::{self, BufRead};
use std::ops::Range;

use crossbeam_channel::{Receiver, Sender};

use super::events::Events;
use super::stream::{Item, Stream};
use crate::decode::Raw;

/// Smaller rounds are joined, which keeps the rule and spares the threads many wakeups.
const SMALLEST: usize = 1 << 20;

/// A round that grows past this is ended, so that a file without marks takes no more memory.
const LARGEST: usize = 256 << 20;

#[derive(Default)]
pub struct Round {
    pub bytes: Vec<u8>,
    /// The time and offsets of each of the kernel's records.
    records: Vec<(u64, Range<usize>)>,
    /// How many of those have been played.
    played: usize,
    user_records: Vec<Range<usize>>,
    /// How much of the input had been read at its end.
    pub position: u64,
}

impl Round {
    /// Returns whether the round is complete.
    fn add(&mut self, item: Item, events: &Events) -> bool {
        match item {
            Item::KernelRecord(range) => {
                let record = Raw(&self.bytes[range.clone()]);
                let stamp = events.evsel_of(record).and_then(|it| it.layout.stamp(record));
                self.records.push((stamp.map_or(0, |stamp| stamp.time), range));
            }
            Item::UserRecord(range) => self.user_records.push(range),
            Item::Round => return self.bytes.len() >= SMALLEST,
        }
        self.bytes.len() >= LARGEST
    }

    pub fn user_records(&self) -> impl Iterator<Item = Raw<'_>> {
        self.user_records.iter().map(|range| Raw(&self.bytes[range.clone()]))
    }

    /// The earliest, apart from the 0 of what perf found running.
    pub fn first_time(&self) -> Option<u64> {
        self.records.iter().map(|&(time, _)| time).find(|&time| time > 0)
    }

    fn play_until(&mut self, limit: impl Fn(u64) -> bool, play: &mut impl FnMut(Raw)) {
        while let Some((_, range)) = self.records.get(self.played).filter(|it| limit(it.0)) {
            play(Raw(&self.bytes[range.clone()]));
            self.played += 1;
        }
    }

    /// Plays the rest of it, and what is older in the `next` round.
    pub fn play_with(&mut self, next: &mut Round, mut play: impl FnMut(Raw)) {
        while let Some(&(time, _)) = self.records.get(self.played) {
            next.play_until(|other| other < time, &mut play);
            self.play_until(|own| own == time, &mut play);
        }
    }
}

/// Sends the rest of a stream, which begins with `next`, in sorted rounds. It reuses the memory of
/// those that come back `spent`.
pub fn read(
    stream: &mut Stream<impl BufRead>,
    (mut round, mut next): (Round, io::Result<Option<Item>>),
    events: &Events,
    (rounds, spent): (Sender<Round>, Receiver<Round>),
) -> io::Result<()> {
    loop {
        let is_last = !matches!(next, Ok(Some(_)));
        let item = next.as_mut().ok().and_then(Option::take);
        if item.is_none_or(|item| round.add(item, events)) {
            // The sort is stable, and makes use of each ring's being in order.
            round.records.sort_by_key(|&(time, _)| time);
            round.position = stream.position();
            if rounds.send(round).is_err() || is_last {
                return next.map(drop);
            }
            let mut bytes = spent.recv().unwrap_or_default().bytes;
            bytes.clear();
            round = Round { bytes, ..Round::default() };
        }
        next = stream.next(&mut round.bytes);
    }
}
