//! Divides a recording into parts, and lets others look at them while it goes on.

use std::mem::take;
use std::sync::Arc;

use rprof_profile::{Action, PartBoundary, Profile, Record, Scope, StackId, ThreadId};

use super::Session;
use crate::live::now;

/// Is shown the samples that no edge has claimed: just before each dump's edge claims its own, and
/// at the end. It runs on the writer's thread.
pub type PartReader = Arc<dyn Fn(&Profile, Option<&PartBoundary>) + Send + Sync>;

impl Session {
    pub fn read_parts(&mut self, reader: PartReader) {
        self.part_reader = Some(reader);
    }

    /// Ends the current part of all processes now.
    pub fn end_part(&mut self, action: Action) {
        self.drain();
        self.recorder.end_part(now(), Scope::All, action);
        self.pass_on_ended();
    }

    /// Whether nothing has been recorded since the latest [`Session::end_part`].
    pub fn is_part_empty(&self) -> bool {
        self.recorder.is_part_empty()
    }

    /// Shows `inspect` the samples up to now that no edge has claimed, once they are named and all
    /// earlier parts have been read. It also gets the latest stack of each living thread.
    pub fn inspect(
        &mut self,
        inspect: impl FnOnce(&Profile, &[(ThreadId, StackId)]) + Send + 'static,
    ) {
        self.drain();
        self.flush();
        let stacks = self.recorder.latest_stacks();
        self.inspect_in_turn(move |profile| inspect(profile, &stacks));
    }

    /// Runs `inspect` straight after what has been passed on to the writer so far.
    pub fn inspect_in_turn(&self, inspect: impl FnOnce(&Profile) + Send + 'static) {
        self.output.inspect(Box::new(inspect));
    }

    pub fn is_paused(&self) -> bool {
        self.run.pids.iter().all(|&pid| self.recorder.triggers.is_paused(pid))
    }

    pub(super) fn pass_on_ended(&mut self) {
        let mut ended = self.recorder.take_ended();
        if ended.is_empty() {
            return;
        }
        self.own_up_to_missed_calls();
        // They share one stretch of time, as far as the counters' readings can tell.
        let lengths: Vec<usize> = ended.iter().map(|(batch, _)| batch.records.len()).collect();
        let mut records: Vec<_> = ended.iter_mut().flat_map(|it| take(&mut it.0.records)).collect();
        self.sampling.scale(&mut records, &mut self.recorder.tallies);
        let mut records = records.into_iter();
        for ((mut batch, boundary), length) in ended.into_iter().zip(lengths) {
            batch.records.extend(records.by_ref().take(length));
            self.output.add(batch);
            if let (Some(read), Action::Dump { .. }) = (&self.part_reader, &boundary.action) {
                let (read, boundary) = (read.clone(), boundary.clone());
                self.inspect_in_turn(move |profile| read(profile, Some(&boundary)));
            }
            self.output.write(Record::PartBoundary(boundary));
        }
    }
}
