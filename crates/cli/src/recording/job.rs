//! One recording, from its start to the end of its command.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rprof_profile::Profile;
use rprof_sampler::live::{Counts, Diagnostic, Options, Session, Target, Urgency};
use rprof_sampler::{Destination, Patience};
use rprof_symbols::Progress;
use rprof_text::{plain, quality};

use super::controls::{self, Controls, Dumps, Manner, Remote};
use super::signals::{Signals, Stop};
use crate::messages::StatusLine;

/// How long debug files are downloaded for, once a recording has been told to stop.
const DOWNLOADS_AFTER_STOP: Duration = Duration::from_secs(2);

pub struct Job {
    pub target: Target,
    pub options: Options,
    pub controls: Controls,
    /// The recording itself, if it is kept.
    pub output: Option<PathBuf>,
    pub delay: Option<Duration>,
    pub duration: Option<Duration>,
    pub verbose: bool,
}

/// What is due when, from the start of the session.
struct Schedule {
    begin: Option<Duration>,
    /// The next dump, and the time between two.
    dump: Option<(Duration, Duration)>,
    end: Duration,
}

struct Reporter {
    line: StatusLine,
    verbose: bool,
    dumps: Arc<Dumps>,
}

impl Job {
    pub fn run(self, mut line: StatusLine) -> Result<ExitCode> {
        let Controls { manner, rules, files, dump_every, vgdb_prefix } = self.controls;
        ensure!(
            self.target.can_be_probed() || !rules.need_probes(),
            "calls can be watched only in a command or with -p; --toggle-collect works everywhere"
        );
        let mut signals = Signals::catch()?;
        let destination =
            Destination::prepare(self.output.as_deref().unwrap_or("/dev/null".as_ref()))?;
        let (mut session, launched) =
            Session::start_with(rules, self.target, &self.options, destination)?;
        // Under Valgrind, the pid that was started is the program's.
        signals.pass_on_to(launched.as_ref(), manner == Manner::Valgrind);

        session.notices.iter().for_each(|notice| line.say(notice));
        if self.verbose {
            line.say(set_up(&session));
        }
        // Valgrind and its program are one process, so its users know the pid that they started.
        let target = session.run.pids.first().filter(|_| manner == Manner::Record);
        let dumps = Arc::new(Dumps::new(files, target.copied().unwrap_or(std::process::id())));
        let reader = dumps.clone();
        session.read_parts(Arc::new(move |profile, boundary| reader.read_part(profile, boundary)));
        if dumps.files.is_always_written {
            let dumps = dumps.clone();
            session.inspect_in_turn(move |profile| dumps.begin(profile));
        }
        let mut remote = Remote::open(&session, dumps.pid, vgdb_prefix.as_deref(), &mut line)?;

        let begin = self.delay.map(|delay| delay.saturating_add(session.elapsed()));
        let from = begin.unwrap_or(session.elapsed());
        let dump = dump_every.map(|interval| (from.saturating_add(interval), interval));
        let end = from.saturating_add(self.duration.unwrap_or(Duration::MAX));
        let mut reporter = Reporter { line, verbose: self.verbose, dumps };
        let stop = Schedule { begin, dump, end }.follow(
            &mut session,
            &signals,
            &mut remote,
            &mut reporter,
        );
        remote.withdraw();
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
        let saved = reporter.finish(session, self.output.as_deref(), patience);
        remote.close(saved.as_ref());
        // Whatever became of the recording, the command is not left behind.
        let status = launched.map_or(Ok(ExitCode::SUCCESS), |child| signals.see_out(child, reason));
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
        remote: &mut Remote,
        reporter: &mut Reporter,
    ) -> Result<Option<Stop>> {
        while !session.is_over() {
            let elapsed = session.elapsed();
            if elapsed >= self.end {
                return Ok(Some(Stop::Other));
            }
            if self.begin.take_if(|begin| elapsed >= *begin).is_some() {
                session.set_sampling(true)?;
            }
            if let Some((next, interval)) = self.dump.as_mut().filter(|(next, _)| elapsed >= *next)
            {
                *next = next.saturating_add(*interval).max(elapsed);
                if !session.is_part_empty() {
                    let trigger = format!("--dump-every={}", humantime::format_duration(*interval));
                    controls::dump(session, &reporter.dumps, trigger);
                }
            }
            let due = self.begin.into_iter().chain(self.dump.map(|(next, _)| next));
            let limit = due.fold(self.end, Duration::min) - elapsed;
            session.step(&[signals.as_fd(), remote.as_fd()], limit)?;
            if let Some(stop) = signals.received() {
                return Ok(Some(stop));
            }
            if remote.serve(session, &reporter.dumps) {
                return Ok(Some(Stop::Other));
            }
            reporter.tell(session.take_diagnostics());
            reporter.line.show(|| status(session));
        }
        Ok(None)
    }
}

impl Reporter {
    fn tell(&mut self, diagnostics: Vec<Diagnostic>) {
        for diagnostic in diagnostics {
            match diagnostic.urgency() {
                Urgency::Detail if !self.verbose => {}
                Urgency::Detail | Urgency::Remark => self.line.say(diagnostic),
                Urgency::Warning => self.line.warn(diagnostic),
            }
        }
        for outcome in self.dumps.take_untold() {
            let trigger = plain(&outcome.trigger);
            match outcome.written {
                Ok(paths) if self.verbose => {
                    self.line.say(format_args!("dumped {} ({trigger})", list(&paths)))
                }
                Ok(_) => {}
                Err(cause) => self.line.warn(format_args!("{} ({trigger})", plain(&cause))),
            }
        }
    }

    fn finish(
        &mut self,
        mut session: Session,
        output: Option<&Path>,
        mut patience: impl FnMut(&Progress) -> Patience,
    ) -> Result<()> {
        let diagnostics = session.take_last_diagnostics();
        let profile = session.finish(&mut |progress| {
            let answer = patience(&progress);
            self.line.tell(progress);
            answer
        });
        self.line.clear();
        self.tell(diagnostics?);
        let profile = profile?;
        let last_part = self.dumps.latest().map(|outcome| outcome.written).transpose();
        if output.is_some() || last_part.is_ok() {
            let base = matches!(last_part, Ok(Some(_))).then(|| self.dumps.base());
            let paths: Vec<PathBuf> = output.map(Path::to_owned).into_iter().chain(base).collect();
            self.summarize(&profile, &paths);
        }
        last_part.map(drop).map_err(|cause| anyhow!(cause))
    }

    fn summarize(&mut self, profile: &Profile, paths: &[PathBuf]) {
        let dumps = match self.dumps.count() {
            0 => String::new(),
            1 => " after 1 dump".to_owned(),
            count => format!(" after {count} dumps"),
        };
        self.line.say(format_args!("wrote {}{dumps}: {}", list(paths), quality::summary(profile)));
        quality::warnings(profile).iter().for_each(|warning| self.line.say(warning));
    }
}

fn list(paths: &[PathBuf]) -> String {
    let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    if paths.is_empty() { "nothing".to_owned() } else { plain(&paths.join(" and ")).into_owned() }
}

fn status(session: &Session) -> String {
    let Counts { samples, cut, lost } = session.counts();
    let mut status = format!("{:.1} s, {samples} samples", session.elapsed().as_secs_f64());
    for (count, what) in [(cut, "cut short"), (lost, "lost")].into_iter().filter(|it| it.0 > 0) {
        status += &format!(", {count} {what}");
    }
    status + if session.is_paused() { ", paused; Ctrl+C stops" } else { "; Ctrl+C stops" }
}

fn set_up(session: &Session) -> String {
    let run = &session.run;
    let pids: Vec<_> = run.pids.iter().map(u32::to_string).collect();
    let rings = session.ring_size() >> 10;
    let stacks = match run.stack_copy {
        0 => String::new(),
        bytes => format!(", {bytes} bytes of stack a sample"),
    };
    format!("recording pid {}: {rings} KiB of ring a CPU{stacks}", pids.join(", "))
}
