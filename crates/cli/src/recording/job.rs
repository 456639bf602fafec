//! One recording, from its start to the end of its command.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rprof_callgrind::{Finished, Session, Settings};
use rprof_output::Destination;
use rprof_push::{Pusher, Pyroscope};
use rprof_sampler::live::{self, BranchRequest, Counts, Diagnostic, Options, Severity, Target};
use rprof_sampler::{Patience, Retention};
use rprof_symbols::Progress;
use rprof_text::{plain, quality};

use super::signals::{Signals, Stop};
use crate::messages::StatusLine;

/// How long debug files are downloaded for, once a recording has been told to stop.
const DOWNLOADS_AFTER_STOP: Duration = Duration::from_secs(2);

pub struct Job {
    pub target: Target,
    pub options: Options,
    pub controls: Settings,
    /// The recording itself, if it is kept.
    pub output: Option<Destination>,
    pub delay: Option<Duration>,
    pub duration: Option<Duration>,
    pub verbose: bool,
    pub push: Option<Pyroscope>,
}

/// When sampling begins and ends, from the start of the session.
struct Schedule {
    begin: Option<Duration>,
    end: Duration,
}

struct Reporter {
    line: StatusLine,
    verbose: bool,
    expects_branches: bool,
    pusher: Option<Pusher>,
}

impl Job {
    pub fn run(self, line: StatusLine) -> Result<ExitCode> {
        self.run_and_tell(line, |_| ())
    }

    /// `started` is told the path of the recording, once that is in place.
    pub fn run_and_tell(
        mut self,
        line: StatusLine,
        started: impl FnOnce(&Path),
    ) -> Result<ExitCode> {
        // A dump finds the earlier segments only in the recording.
        self.options.limits_memory &= self.output.is_some();
        let mut signals = Signals::catch()?;
        if self.options.retention != Retention::OneFile {
            signals.expect_save_requests();
        }
        let pusher = self.push.map(Pusher::start).transpose().context("cannot start a thread")?;
        let is_valgrind = self.controls.is_valgrind;
        let (mut session, launched) =
            Session::start(self.target, &self.options, self.output, self.controls)?;
        if let Some(path) = &session.live().path {
            started(path);
        }
        if let Some(pusher) = &pusher {
            let queue = pusher.queue();
            session.read_stretches(pusher.interval(), move |profile| queue.add(profile));
        }
        // Under Valgrind, the pid that was started is the program's.
        signals.pass_on_to(launched.as_ref(), is_valgrind);

        let expects_branches = matches!(self.options.branches, Some(BranchRequest::Required(_)));
        let mut reporter = Reporter { line, verbose: self.verbose, expects_branches, pusher };
        reporter.tell([Diagnostic::verbose(set_up(&session))]);
        reporter.tell(session.take_diagnostics());
        let delay = self.delay.unwrap_or_default();
        session.delay_dumps(delay);
        let from = session.live().elapsed().saturating_add(delay);
        let end = from.saturating_add(self.duration.unwrap_or(Duration::MAX));
        let schedule = Schedule { begin: self.delay.map(|_| from), end };
        let stop = schedule.follow(&mut session, &signals, &mut reporter);

        let mut reason = stop.as_ref().ok().copied().flatten();
        signals.pass_on_to(launched.as_ref(), false);
        // Whoever has stopped a recording is waiting for it to end.
        let downloads_end = reason.map(|_| Instant::now() + DOWNLOADS_AFTER_STOP);
        let patience = |progress: &Progress| match signals.received() {
            Some(stop) => {
                reason = reason.or(Some(stop));
                let is_download = !matches!(progress, Progress::Finishing { .. });
                if is_download { Patience::SkipDownloads } else { Patience::GiveUp }
            }
            None if downloads_end.is_some_and(|end| Instant::now() > end) => {
                Patience::SkipDownloads
            }
            None => Patience::Wait,
        };
        let saved = reporter.finish(session, patience);
        // Whatever became of the recording, the command is not left behind.
        let status =
            launched.map_or(Ok(ExitCode::SUCCESS), |child| signals.wait_for(child, reason));
        stop?;
        saved?;
        status
    }
}

impl Schedule {
    /// Runs the session until it is over or is told to stop.
    fn follow(
        mut self,
        session: &mut Session,
        signals: &Signals,
        reporter: &mut Reporter,
    ) -> Result<Option<Stop>> {
        while !session.live().is_over() {
            let elapsed = session.live().elapsed();
            if elapsed >= self.end {
                return Ok(Some(Stop::Other));
            }
            if self.begin.take_if(|begin| elapsed >= *begin).is_some() {
                session.set_sampling(true)?;
            }
            session.step(signals.as_fd(), self.begin.unwrap_or(self.end) - elapsed)?;
            if let Some(stop) =
                signals.received().or(session.is_asked_to_stop().then_some(Stop::Other))
            {
                return Ok(Some(stop));
            }
            if signals.take_save_request() {
                session.save();
            }
            reporter.tell(session.take_diagnostics());
            reporter.pusher.iter().flat_map(Pusher::news).for_each(|it| reporter.line.warn(it));
            reporter.line.show(|| status(session));
        }
        Ok(None)
    }
}

impl Reporter {
    fn tell(&mut self, diagnostics: impl IntoIterator<Item = Diagnostic>) {
        for diagnostic in diagnostics {
            match diagnostic.severity {
                Severity::Verbose if !self.verbose => {}
                Severity::Verbose | Severity::Notice => self.line.say(diagnostic),
                Severity::Warning => self.line.warn(diagnostic),
            }
        }
    }

    fn finish(
        &mut self,
        session: Session,
        mut patience: impl FnMut(&Progress) -> Patience,
    ) -> Result<()> {
        let (finished, diagnostics) = session.finish(&mut |progress| {
            let answer = patience(&progress);
            self.line.tell(progress);
            answer
        });
        self.line.clear();
        self.tell(diagnostics);
        self.pusher.take().into_iter().flat_map(Pusher::finish).for_each(|it| self.line.warn(it));
        let Finished { recording, dumps, last_part } = finished?;
        let live::Finished { profile, path, counts, .. } = recording;
        // The gaps of the last segment, which may be a moment long, say nothing of the run.
        let (summary, warnings) = match profile.run.segment {
            None => (quality::summary(&profile), quality::warnings(&profile)),
            Some(_) => {
                let whole = progress(profile.status.duration, counts);
                (format!("the whole run had {whole}"), Vec::new())
            }
        };
        let output = path.as_deref();
        if output.is_some() || last_part.is_ok() {
            let paths = Vec::from_iter(
                output.into_iter().chain(last_part.iter().flatten().map(PathBuf::as_path)),
            );
            let dumps = match dumps {
                0 => String::new(),
                1 => " after 1 dump".to_owned(),
                count => format!(" after {count} dumps"),
            };
            self.line.say(format_args!("wrote {}{dumps}: {summary}", list(&paths)));
            warnings.iter().for_each(|warning| self.line.say(warning));
        }
        let is_sampled = profile.samples.iter().any(|sample| sample.count > 0);
        if self.expects_branches && is_sampled && profile.branch_stacks.is_empty() {
            self.line.warn("the kernel accepted the request for branch records, but gave none");
        }
        last_part.map(drop).map_err(|cause| anyhow!(cause))
    }
}

fn list(paths: &[&Path]) -> String {
    let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    if paths.is_empty() { "nothing".to_owned() } else { plain(&paths.join(" and ")).into_owned() }
}

fn status(session: &Session) -> String {
    let status = progress(session.live().elapsed().as_nanos() as u64, session.live().counts());
    status + if session.is_paused() { ", paused; Ctrl+C stops" } else { "; Ctrl+C stops" }
}

fn progress(nanoseconds: u64, Counts { samples, truncated, lost }: Counts) -> String {
    let mut text = format!("{:.1} s, {samples} samples", nanoseconds as f64 / 1e9);
    for (count, what) in
        [(truncated, "cut short"), (lost, "lost")].into_iter().filter(|it| it.0 > 0)
    {
        text += &format!(", {count} {what}");
    }
    text
}

fn set_up(session: &Session) -> String {
    let run = &session.live().run;
    let pids: Vec<_> = run.pids.iter().map(u32::to_string).collect();
    let rings = session.live().ring_size() >> 10;
    let stacks = match run.stack_copy {
        0 => String::new(),
        bytes => format!(", {bytes} bytes of stack a sample"),
    };
    format!("recording pid {}: {rings} KiB of ring a CPU{stacks}", pids.join(", "))
}
