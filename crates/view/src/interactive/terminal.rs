//! The real terminal, which is put back as it was however the report ends.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::TryRecvError;
use std::time::Duration;

use crossterm::event::{self, KeyCode, KeyModifiers};
use crossterm::{cursor, execute, queue, terminal};
use rprof_profile::Profile;
use signal_hook::consts::{SIGINT, SIGTERM, SIGTSTP};

use super::{Console, Input, Live};
use crate::styled::{Line, Styling};

/// How soon a signal or an update is noticed.
const TICK: Duration = Duration::from_millis(100);

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

pub struct Terminal {
    live: Option<Live>,
    /// The newest update, while the view is frozen.
    waiting: Option<Profile>,
    styling: Styling,
    /// What is on the screen, so that only changes cross a slow connection.
    shown: Vec<Line>,
    is_told_to_end: Arc<AtomicBool>,
}

impl Terminal {
    pub fn open(live: Option<Live>) -> io::Result<Self> {
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            // The message would vanish with the alternate screen.
            give_back();
            report_panic(panic);
        }));
        let is_told_to_end = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&is_told_to_end))?;
        }
        let terminal = Self {
            live,
            waiting: None,
            styling: Styling::of_terminal(),
            shown: Vec::new(),
            is_told_to_end,
        };
        take().map(|()| terminal)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        give_back();
    }
}

fn take() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    IS_TAKEN.store(true, Ordering::Relaxed);
    execute!(io::stdout(), terminal::EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)
}

fn give_back() {
    if IS_TAKEN.swap(false, Ordering::Relaxed) {
        let mut out = io::stdout();
        execute!(out, cursor::Show, terminal::EnableLineWrap, terminal::LeaveAlternateScreen).ok();
        terminal::disable_raw_mode().ok();
    }
}

impl Console for Terminal {
    fn size(&self) -> (usize, usize) {
        // A serial line or a new container may have no size.
        let size = terminal::size().ok().filter(|&(width, height)| width > 0 && height > 0);
        size.map_or((80, 24), |(width, height)| (width.into(), height.into()))
    }

    fn draw(&mut self, lines: Vec<Line>) -> io::Result<()> {
        // A panic that was caught has given the terminal back.
        if !IS_TAKEN.load(Ordering::Relaxed) {
            self.shown.clear();
            take()?;
        }
        let mut bytes = Vec::new();
        for (row, line) in
            lines.iter().enumerate().filter(|&(row, it)| self.shown.get(row) != Some(it))
        {
            queue!(bytes, cursor::MoveTo(0, row as u16))?;
            line.write(&mut bytes, self.styling)?;
        }
        self.shown = lines;
        io::stdout().write_all(&bytes)?;
        io::stdout().flush()
    }

    fn is_behind(&self) -> bool {
        event::poll(Duration::ZERO).unwrap_or(false)
    }

    fn next(&mut self, is_frozen: bool) -> io::Result<Input> {
        while !self.is_told_to_end.load(Ordering::Relaxed) {
            if event::poll(TICK)? {
                match event::read()?.as_key_event().map(|key| (key, key.modifiers, key.code)) {
                    // Not in top, since a stopped recorder would lose samples.
                    Some((_, KeyModifiers::CONTROL, KeyCode::Char('z'))) if self.live.is_none() => {
                        give_back();
                        signal_hook::low_level::raise(SIGTSTP)?;
                    }
                    Some((_, KeyModifiers::CONTROL, KeyCode::Char('l'))) | None => {}
                    Some((key, ..)) => return Ok(Input::Key(key)),
                }
                self.shown.clear();
                return Ok(Input::Resized);
            }
            let Some(live) = &self.live else { continue };
            match live.profiles.try_recv() {
                Ok(profile) => self.waiting = live.profiles.try_iter().last().or(Some(profile)),
                Err(TryRecvError::Disconnected) => break,
                Err(TryRecvError::Empty) => {}
            }
            if let Some(profile) = self.waiting.take_if(|_| !is_frozen) {
                return Ok(Input::Grown(Box::new(profile)));
            }
        }
        Ok(Input::End)
    }

    fn live(&self) -> Option<&Live> {
        self.live.as_ref()
    }
}
