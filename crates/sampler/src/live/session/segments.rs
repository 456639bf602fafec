//! Decides when a segment ends: to bound memory, to begin another file, or to forget old samples.

use std::mem::take;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use rprof_profile::{Profile, Record, Segment, Status};

use super::{Controller, Session};
use crate::live::{Diagnostic, Options, Timer, describe};
use crate::output::{Retention, Saved, SavedHandler, SwitchOutput};

/// Old samples are dropped a segment at a time, and this many make up the time that is kept.
const KEPT_SEGMENTS: u32 = 4;
/// Each segment has to name its addresses again.
const SHORTEST_KEPT: Duration = Duration::from_secs(1);

/// Times are since the run began.
pub struct Segments {
    retention: Retention,
    limits_memory: bool,
    timer: Timer,
    stretch_timer: Timer,
    slow_call: Option<Duration>,
    /// Until then a slow call is not saved. What is kept lasts for longer.
    next_slow_call: Duration,
    /// From the writer's thread.
    diagnostics: (Sender<Diagnostic>, Receiver<Diagnostic>),
}

impl Segments {
    pub fn new(options: &Options, can_limit_memory: bool) -> Self {
        let timer = Timer::every(match options.retention {
            Retention::Switch(SwitchOutput::Time(interval)) => interval,
            Retention::Keep(length) => (length / KEPT_SEGMENTS).max(SHORTEST_KEPT),
            _ => Duration::MAX,
        });
        Self {
            retention: options.retention,
            limits_memory: options.limits_memory && can_limit_memory,
            timer,
            stretch_timer: Timer::every(Duration::MAX),
            slow_call: options.slow_call,
            next_slow_call: Duration::ZERO,
            diagnostics: unbounded(),
        }
    }

    /// When [`Session::end_what_is_due`] has to be called.
    pub fn next_due(&self) -> Duration {
        self.timer.next.min(self.stretch_timer.next)
    }
}

impl<C: Controller> Session<C> {
    /// Whether [`Session::save`] may be called.
    pub fn can_save(&self) -> bool {
        self.segments.retention != Retention::OneFile
    }

    /// Completes the present file, or writes one of what is kept. `tell` runs on the writer's thread.
    pub fn save(&mut self, tell: impl FnOnce(&Saved) + Send + 'static) {
        let totals = self.sampling.totals(false);
        self.drain();
        self.sampling.settle(&totals, self.horizon, &mut self.recorder, &mut self.host);
        self.end_segment(Some(self.announcing(tell)));
    }

    /// Gives `read` the samples of each `interval` and of the rest, on the writer's thread. A stretch
    /// also ends with a segment.
    pub fn read_stretches(
        &mut self,
        interval: Duration,
        read: impl FnMut(Profile) + Send + 'static,
    ) {
        self.segments.stretch_timer = Timer::every(interval);
        self.output.read_stretches(Box::new(read));
    }

    /// To be called at each flush.
    pub(super) fn end_what_is_due(&mut self, elapsed: Duration) {
        let (Segments { retention, limits_memory, timer, stretch_timer, .. }, due) =
            (&mut self.segments, &self.output.due);
        let (number, is_time) = (self.run.segment_number(), timer.take_due(elapsed));
        let ends_stretch = stretch_timer.take_due(elapsed);
        if is_time && matches!(retention, Retention::Switch(_)) || due.switch.is_raised(number) {
            self.end_segment(Some(self.announcing(|_| ())));
        } else if is_time || *limits_memory && due.segment.is_raised(number) {
            self.end_segment(None);
        } else if ends_stretch {
            self.output.end_stretch();
        }
    }

    /// To be called at each step.
    pub(super) fn tend_saved_files(&mut self, elapsed: Duration) {
        let Segments { retention, slow_call, next_slow_call, diagnostics, .. } = &mut self.segments;
        self.diagnostics.extend(diagnostics.1.try_iter());
        if let (Some(limit), Retention::Keep(length)) = (*slow_call, *retention)
            && elapsed >= *next_slow_call
            && Duration::from_nanos(take(&mut self.recorder.timer.longest)) > limit
        {
            *next_slow_call = elapsed.saturating_add(length / 2);
            self.save(|_| ());
            self.recorder.timer.longest = 0;
        }
    }

    fn announcing(&self, tell: impl FnOnce(&Saved) + Send + 'static) -> SavedHandler {
        let diagnostics = self.segments.diagnostics.0.clone();
        Box::new(move |saved| {
            let announcement = match &saved {
                Ok(path) => Diagnostic::notice(format!("wrote {}", path.display())),
                Err(error) => Diagnostic::warning(describe(error)),
            };
            diagnostics.send(announcement).ok();
            tell(&saved);
        })
    }

    /// Those of the files that were saved while the session was ending.
    pub(super) fn last_announcements(&self) -> Receiver<Diagnostic> {
        self.segments.diagnostics.1.clone()
    }

    /// It ends where the records have been read to.
    fn end_segment(&mut self, on_saved: Option<SavedHandler>) {
        self.recorder.end_segment();
        self.flush();
        let duration = self.horizon.saturating_sub(self.clock_start).max(self.run.segment_start());
        let earlier = Status { duration, ..self.status() };
        let last = Status { finished: on_saved.is_some(), partial: true, ..earlier.clone() };
        self.output.write(Record::Status(last));

        let is_same_file =
            on_saved.is_none() || matches!(self.segments.retention, Retention::Keep(_));
        let pids = self.recorder.begin_segment(is_same_file, |ids| self.sampling.renumber(ids));
        let times = [earlier.duration, self.run.clock_start.wrapping_add(earlier.duration)];
        self.output.end_segment(times, pids, on_saved);
        self.run.segment = Some(Segment { number: self.run.segment_number() + 1, earlier }.into());
        self.begin_segment();
    }

    /// Writes what a reader needs first.
    pub(super) fn begin_segment(&self) {
        self.output.write(Record::Run(self.run.clone()));
        if self.run.segment.is_some() {
            self.write_status();
        }
        let events = self.sampling.plan().recorded().iter().map(|it| it.event.clone());
        self.output.write(Record::Events(events.collect()));
    }
}
