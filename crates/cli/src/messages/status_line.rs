//! rprof's messages on standard error, under which a terminal also has a live line.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use rprof_symbols::Progress;
use rprof_text::plain;

const REDRAW: Duration = Duration::from_millis(250);

pub struct StatusLine {
    quiet: bool,
    live: bool,
    /// Takes the place of standard error.
    log: Option<File>,
    drawn_at: Option<Instant>,
}

impl StatusLine {
    pub fn new(quiet: bool) -> Self {
        let capable = io::stderr().is_terminal() && std::env::var("TERM").as_deref() != Ok("dumb");
        Self { quiet, live: capable && !quiet, log: None, drawn_at: None }
    }

    pub fn to_log(quiet: bool, log: File) -> Self {
        Self { quiet, live: false, log: Some(log), drawn_at: None }
    }

    /// Writes a line that stays.
    pub fn say(&mut self, message: impl Display) {
        if !self.quiet {
            self.warn(message);
        }
    }

    /// The same, for what even a quiet run has to say.
    pub fn warn(&mut self, message: impl Display) {
        self.clear();
        let line = format!("rprof: {}\n", plain_lines(&message.to_string()));
        match &mut self.log {
            Some(log) => drop(log.write_all(line.as_bytes())),
            None => write(&line),
        }
    }

    /// Replaces the live line. The cursor goes back to its start, so that the target's own
    /// output overwrites it.
    pub fn show<T: Display>(&mut self, status: impl FnOnce() -> T) {
        let is_due = self.drawn_at.is_none_or(|then| then.elapsed() >= REDRAW);
        if self.live && is_due && is_in_foreground() {
            write(&format!("\r\x1b[?7lrprof: {}\x1b[K\x1b[?7h\r", plain(&status().to_string())));
            self.drawn_at = Some(Instant::now());
        }
    }

    pub fn is_live(&self) -> bool {
        self.live
    }

    /// Passes on news of the naming of addresses.
    pub fn tell(&mut self, progress: Progress) {
        match progress {
            Progress::Failed { .. } => self.say(progress),
            _ => self.show(|| progress),
        }
    }

    pub fn clear(&mut self) {
        if self.drawn_at.take().is_some() {
            write("\r\x1b[K");
        }
    }
}

/// A message may quote names and paths from the target.
fn plain_lines(message: &str) -> String {
    message.split('\n').map(plain).collect::<Vec<_>>().join("\n")
}

fn is_in_foreground() -> bool {
    nix::unistd::tcgetpgrp(io::stderr()) == Ok(nix::unistd::getpgrp())
}

/// A terminal that has hung up is no reason to lose a recording.
fn write(text: &str) {
    io::stderr().write_all(text.as_bytes()).ok();
}
