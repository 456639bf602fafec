//! `rprof top`.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rprof_profile::{Action, Profile};
use rprof_sampler::live::{Options, Session, Target};
use rprof_sampler::{NoHooks, Patience};
use rprof_symbols::DebugFileLocator;
use rprof_view::interactive::{self, Live, Settings};

use crate::messages::say;
use crate::reading::{annotate, notation};
use crate::recording::flags::{self, InheritFlag, SamplingFlags, TargetFlags};
use crate::recording::signals::Signals;

const FIRST_UPDATE: Duration = Duration::from_millis(250);

/// How soon the recorder notices that the view has closed or wants the costs zeroed.
const TICK: Duration = Duration::from_millis(50);

/// Watch where a running program's time goes
///
/// It is the interactive report, of all samples since the start or since z was pressed.
#[derive(clap::Args)]
#[command(override_usage = "rprof top [OPTIONS] <-p PID|-t TID|-a|-C CPUS|-G NAME>")]
#[command(mut_arg("command", |command| command.hide(true)))]
pub struct Args {
    #[command(flatten)]
    pace: Pace,

    #[command(flatten)]
    notation: notation::Args,

    #[command(flatten)]
    files: annotate::FileArgs,

    #[command(flatten)]
    target: TargetFlags,

    #[command(flatten)]
    inherit: InheritFlag,

    #[command(flatten)]
    sampling: SamplingFlags,
}

#[derive(clap::Args)]
struct Pace {
    /// The time between updates: seconds, or a time such as 500ms
    #[arg(short, long, value_name = "TIME", default_value = "1", value_parser = flags::seconds)]
    delay: Duration,

    /// Show only the samples since the last update
    #[arg(long)]
    zero: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let target = self.target.resolve()?;
        ensure!(
            matches!(
                target,
                Target::Running { timer: None, .. } | Target::SystemWide { timer: None, .. }
            ),
            "top runs no command, since they would share the terminal: start it, and use -p PID"
        );
        ensure!(
            interactive::is_possible(),
            "top needs a terminal: use `rprof record` and `rprof report`"
        );
        let signals = Signals::catch()?;
        let files = self.files.resolve(DebugFileLocator::default())?;
        let settings = Settings { notation: self.notation.resolve(), files, ..Settings::default() };
        let options =
            Options { no_inherit: self.inherit.no_inherit, ..self.sampling.resolve(false)? };
        let (session, _) = Session::start(target, &options, None, NoHooks)?;
        session.diagnostics.iter().for_each(say);

        let (updates, profiles) = mpsc::channel();
        let wants_zero = Arc::new(AtomicBool::new(false));
        let mut first = Profile::default();
        first.run = session.run.clone();
        let live = Live { profiles, wants_zero: wants_zero.clone() };
        let view = thread::spawn(move || interactive::run(first, &settings, Some(live)));
        let mut is_stopped = false;
        let mut goes_on = || {
            is_stopped |= signals.received().is_some();
            !is_stopped && !view.is_finished()
        };
        let outcome = self.pace.sample(session, &updates, &wants_zero, &signals, &mut goes_on);
        // The last numbers stay on the screen when the target has ended.
        while outcome.is_ok() && goes_on() {
            thread::sleep(TICK);
        }
        drop(updates);
        // A view whose terminal has hung up may never end.
        let deadline = Instant::now() + Duration::from_secs(2);
        while !view.is_finished() && Instant::now() < deadline {
            thread::sleep(TICK);
        }
        if view.is_finished() {
            view.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        outcome
    }
}

impl Pace {
    fn sample(
        &self,
        mut session: Session,
        updates: &Sender<Profile>,
        wants_zero: &AtomicBool,
        signals: &Signals,
        goes_on: &mut impl FnMut() -> bool,
    ) -> Result<()> {
        let send = |updates: &Sender<Profile>, mut profile: Profile| {
            profile.start_at_segment();
            profile.join_wall_clock();
            updates.send(profile).ok();
        };
        let mut next_update = FIRST_UPDATE.min(self.delay);
        while !session.is_over() {
            if !goes_on() {
                return Ok(());
            }
            session.step(&[signals.as_fd()], TICK)?;
            if wants_zero.swap(false, Ordering::Relaxed) {
                session.end_part(Action::Zero);
                next_update = session.elapsed() + FIRST_UPDATE.min(self.delay);
            }
            if session.elapsed() >= next_update {
                next_update = session.elapsed().saturating_add(self.delay.max(TICK));
                let updates = updates.clone();
                session.inspect(move |total| send(&updates, total.segment().clone()));
                if self.zero {
                    session.end_part(Action::Zero);
                }
            }
        }
        send(updates, session.finish(&mut |_| Patience::SkipDownloads)?.profile);
        Ok(())
    }
}
