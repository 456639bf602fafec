//! `rprof control`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use rprof_control::{Answer, Command, Connection, RecorderIdentity, Status, discover};
use rprof_text::plain;

use crate::messages::say;

/// Dump, zero, pause or stop a recording that is running
#[derive(clap::Args)]
#[command(subcommand_value_name = "VERB", subcommand_help_heading = "Verbs")]
#[command(disable_help_subcommand = true)]
pub struct Control {
    /// The profiled process, or the rprof that records it [default: the only recording]
    pid: Option<u32>,

    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the running recordings
    List,
    /// Show how a recording is going, and each thread's cost since the latest dump
    Status,
    /// Show where each thread waits, or else the stack of its latest sample
    Backtrace,
    /// Write the costs since the latest dump to callgrind.out.PID.N; with --keep or --switch-output, a recording
    Dump {
        /// A few words to tell the part by
        hint: Vec<String>,
    },
    /// Drop the costs since the latest dump
    Zero,
    /// Stop sampling for now
    Pause,
    /// Go on sampling
    Resume,
    /// End the recording and save it
    Stop,
}

impl Control {
    pub fn run(self) -> Result<ExitCode> {
        let out = &mut io::stdout().lock();
        let command = match &self.verb {
            None | Some(Verb::List) => return self.list(out).map(|()| ExitCode::SUCCESS),
            Some(Verb::Status | Verb::Backtrace) => Command::Status,
            Some(Verb::Dump { hint }) => {
                Command::Dump { hint: (!hint.is_empty()).then(|| hint.join(" ")) }
            }
            Some(Verb::Zero) => Command::Zero,
            Some(Verb::Pause) => Command::Pause,
            Some(Verb::Resume) => Command::Resume,
            Some(Verb::Stop) => Command::Stop,
        };
        let connection = self.find()?;
        match (connection.send(&command)?, &self.verb) {
            (Answer::Status(status), Some(Verb::Backtrace)) => backtrace(out, &status)?,
            (Answer::Status(status), _) => show(out, &connection.identity, &status)?,
            (Answer::Wrote(paths), _) => {
                paths.iter().try_for_each(|path| writeln!(out, "{}", plain(path)))?;
            }
            (Answer::Done | Answer::Failed(_), _) => {}
        }
        Ok(ExitCode::SUCCESS)
    }

    fn find(&self) -> Result<Connection> {
        let folder = std::env::temp_dir();
        let hint = format!(
            "only its user and root can reach a recording, and they need its TMPDIR (this is {})",
            folder.display()
        );
        let Some(pid) = self.pid else {
            let mut all = discover(&folder, None)?.collect::<Result<Vec<_>, _>>()?;
            let pids: Vec<String> = all.iter().map(|it| it.identity.recorder.to_string()).collect();
            return match pids.len() {
                0 => bail!("no recording is running; {hint}"),
                1 => Ok(all.remove(0)),
                _ => bail!("give the pid of one of these recordings: {}", pids.join(", ")),
            };
        };
        let mut failure = None;
        for found in discover(&folder, self.pid)? {
            match found {
                Ok(it) if it.identity.recorder == pid || it.identity.pids.contains(&pid) => {
                    return Ok(it);
                }
                Ok(_) => {}
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or_else(|| bail!("nothing is recording pid {pid}; {hint}"), |it| Err(it.into()))
    }

    fn list(&self, out: &mut impl Write) -> Result<()> {
        let folder = std::env::temp_dir();
        let all = match self.pid {
            Some(_) => vec![Ok(self.find()?)],
            None => discover(&folder, None)?.collect(),
        };
        match all.is_empty() {
            true => say("no recording is running"),
            false => writeln!(out, "{:>8} {:>8}  COMMAND", "PID", "RPROF")?,
        }
        for Connection { identity, .. } in all.iter().flatten() {
            let command = identity.command.join(" ");
            writeln!(out, "{:>8} {:>8}  {}", pids(identity), identity.recorder, plain(&command))?;
        }
        Ok(all.into_iter().try_for_each(|found| found.map(drop))?)
    }
}

fn pids(identity: &RecorderIdentity) -> String {
    let pids: Vec<String> = identity.pids.iter().map(u32::to_string).collect();
    if pids.is_empty() { "-".to_owned() } else { pids.join(",") }
}

fn show(out: &mut impl Write, identity: &RecorderIdentity, status: &Status) -> io::Result<()> {
    let Status { paused, milliseconds, segment_start, samples, lost, dumps, events, threads } =
        status;
    writeln!(out, "Command: {} (pid {})", plain(&identity.command.join(" ")), pids(identity))?;
    let state = if *paused { "paused" } else { "sampling" };
    writeln!(out, "State:   {state}, {:.1} s after the start", *milliseconds as f64 / 1e3)?;
    writeln!(out, "Samples: {samples}, and {lost} lost\nDumps:   {dumps}\n")?;
    if *segment_start > 0 {
        writeln!(out, "Costs from before {:.1} s are left out.", *segment_start as f64 / 1e3)?;
    }
    let row = |tid: &str, costs: Vec<String>, name: &str| {
        let costs: String = costs.iter().map(|cost| format!(" {:>16}", plain(cost))).collect();
        format!("{tid:>8}{costs}  {}", plain(name))
    };
    writeln!(out, "{}", row("TID", events.clone(), "Thread"))?;
    threads.iter().try_for_each(|thread| {
        let costs = thread.costs.iter().map(u64::to_string).collect();
        writeln!(out, "{}", row(&thread.tid.to_string(), costs, &thread.name))
    })
}

fn backtrace(out: &mut impl Write, status: &Status) -> io::Result<()> {
    if status.threads.is_empty() {
        say("no living thread has been sampled");
    }
    for thread in &status.threads {
        let moment = if thread.is_blocked { "waiting" } else { "at its latest sample" };
        writeln!(out, "Thread {} ({}), {moment}:", thread.tid, plain(&thread.name))?;
        for (depth, entry) in thread.stack.iter().rev().enumerate() {
            let source = entry.source.as_ref().map_or(String::new(), |it| format!(" at {it}"));
            writeln!(out, "  #{depth:<3} {}{}", plain(&entry.function), plain(&source))?;
        }
    }
    Ok(())
}
