//! `rprof record`.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Child, ExitCode};
use std::time::Duration;

use rprof_profile::Profile;
use rprof_sampler::Destination;
use rprof_sampler::live::{Counts, Session};
use rprof_symbols::Progress;
use rprof_view::{plain, quality};

use super::flags::{self, SamplingFlags, TargetFlags};
use super::signals::{Signals, Stop};
use super::status_line::StatusLine;

/// Sample a program's call stacks into a file
///
/// Threads and child processes are followed. Ctrl+C ends the recording.
#[derive(clap::Args)]
#[command(args_override_self = true)]
#[command(override_usage = "rprof record [OPTIONS] [--] COMMAND [ARGS]...\n       \
                            rprof record [OPTIONS] -p PID [-- sleep SECONDS]")]
pub struct Record {
    /// The file to write. An earlier one gets `.old` added to its name
    #[arg(short, long, value_name = "FILE", default_value = "rprof.data")]
    output: PathBuf,

    /// Stop after sampling for this long: seconds, or a time such as 500ms or 2min
    #[arg(long, value_name = "TIME", value_parser = flags::seconds)]
    duration: Option<Duration>,

    /// Wait this long before sampling: milliseconds, or a time such as 2s
    #[arg(short = 'D', long, value_name = "TIME", value_parser = flags::milliseconds)]
    delay: Option<Duration>,

    /// Print nothing but errors
    #[arg(short, long)]
    quiet: bool,

    /// Say how sampling is set up
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,

    /// Accepted as in perf: an earlier file is never in the way
    #[arg(short = 'f', long = "force", hide_short_help = true)]
    _force: bool,

    /// Accepted as in perf: the file is always compressed
    #[arg(short = 'z', long = "compression-level", value_name = "N", hide_short_help = true)]
    #[arg(num_args = 0..=1, require_equals = true)]
    _compression: Option<Option<u32>>,

    #[command(flatten)]
    target: TargetFlags,

    #[command(flatten)]
    sampling: SamplingFlags,
}

/// When to sample, from the start of the session.
struct Schedule {
    begin: Option<Duration>,
    end: Duration,
}

impl Record {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let signals = Signals::catch()?;
        let mut line = StatusLine::new(self.quiet);
        let options = self.sampling.resolve(self.delay.is_some())?;
        let target = self.target.resolve();
        let (mut session, launched) =
            Session::start(target, &options, Destination::prepare(&self.output)?)?;

        session.notices.iter().for_each(|notice| line.say(notice));
        if self.verbose > 0 {
            line.say(set_up(&session));
        }
        let begin = self.delay.map(|delay| delay.saturating_add(session.elapsed()));
        let length = self.duration.unwrap_or(Duration::MAX);
        let schedule =
            Schedule { begin, end: begin.unwrap_or(session.elapsed()).saturating_add(length) };
        let stop = sample(&mut session, schedule, &signals, &mut line);
        let saved = session.finish(&mut |progress| match progress {
            Progress::Downloading { .. } => line.show(|| progress),
            Progress::Failed { .. } => line.say(progress),
        });
        line.clear();
        if let Ok(profile) = &saved {
            summarize(profile, &self.output, &mut line);
        }
        // Whatever became of the recording, the command is not left behind.
        let status = see_out(launched, &signals, stop.as_ref().ok().copied().flatten());
        stop?;
        saved?;
        status
    }
}

fn see_out(
    child: Option<Child>,
    signals: &Signals,
    stop: Option<Stop>,
) -> anyhow::Result<ExitCode> {
    child.map_or(Ok(ExitCode::SUCCESS), |child| signals.see_out(child, stop))
}

/// Runs the session until it is over or is told to stop.
fn sample(
    session: &mut Session,
    mut schedule: Schedule,
    signals: &Signals,
    line: &mut StatusLine,
) -> anyhow::Result<Option<Stop>> {
    while !session.is_over() {
        let elapsed = session.elapsed();
        if elapsed >= schedule.end {
            return Ok(Some(Stop::Other));
        }
        if schedule.begin.take_if(|begin| elapsed >= *begin).is_some() {
            session.set_sampling(true)?;
        }
        session.step(&[signals.as_fd()], schedule.begin.unwrap_or(schedule.end) - elapsed)?;
        if let Some(stop) = signals.received() {
            return Ok(Some(stop));
        }
        line.show(|| status(session));
    }
    Ok(None)
}

fn status(session: &Session) -> String {
    let Counts { samples, cut, lost } = session.counts();
    let mut status = format!("{:.1} s, {samples} samples", session.elapsed().as_secs_f64());
    for (count, what) in [(cut, "cut short"), (lost, "lost")].into_iter().filter(|it| it.0 > 0) {
        status += &format!(", {count} {what}");
    }
    status + "; Ctrl+C stops"
}

fn set_up(session: &Session) -> String {
    let run = &session.run;
    let pids: Vec<_> = run.pids.iter().map(u32::to_string).collect();
    let rings = session.ring_size() >> 10;
    let deep = if run.deep_stacks { "copied by BPF" } else { "proved by watchpoints" };
    let stacks = match run.stack_copy {
        0 => String::new(),
        bytes => format!(", {bytes} bytes of stack a sample, deeper stacks {deep}"),
    };
    format!("recording pid {}: {rings} KiB of ring a CPU{stacks}", pids.join(", "))
}

fn summarize(profile: &Profile, path: &std::path::Path, line: &mut StatusLine) {
    let path = path.to_string_lossy();
    line.say(format_args!("wrote {}: {}", plain(&path), quality::summary(profile)));
    quality::warnings(profile).iter().for_each(|warning| line.say(warning));
}
