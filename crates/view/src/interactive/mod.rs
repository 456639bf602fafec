//! The report that a terminal gets, and `top`.
//!
//! [`State`] is what the user has chosen, and outlives the numbers. A [`View`] has the numbers for
//! one setting of the [`Switches`], and is made again when they or the profile change.

mod draw;
mod flame;
mod keys;
mod lines;
mod menu;
mod pages;
mod ratios;
mod state;
mod terminal;
#[cfg(test)]
mod tests;
mod times;
mod tree;

use std::borrow::Cow;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::Receiver;

use crossterm::event::KeyEvent;
use crossterm::style::Stylize;
use rprof_profile::Profile;
use rprof_profile::analysis::{Code, Filter, Inlining, Overview, Project, Selection, Weighting};

use self::pages::View;
use self::ratios::Ratios;
use self::state::{State, Switches};
use crate::Notation;
use crate::annotate::Files;
use crate::styled::Line;

/// So many samples take a noticeable time to add up.
const SLOW: usize = 1_000_000;

/// How the report starts.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub filter: Filter,
    pub weighting: Option<Weighting>,
    pub inlining: Inlining,
    pub project: Option<Project>,
    pub notation: Notation,
    pub by_total: bool,
    pub files: Files,
}

/// The link to a recording that goes on.
pub struct Live {
    /// Each continues the tables of the one before. The report ends when the sender is dropped.
    pub profiles: Receiver<Profile>,
    /// Set when the user asks to start again from nothing.
    pub wants_zero: Arc<AtomicBool>,
}

/// Whether there is a screen, and keys to read.
pub fn is_possible() -> bool {
    let is_capable = std::env::var_os("TERM").is_some_and(|name| name != "dumb");
    let has_keys = || io::stdin().is_terminal() || std::fs::File::open("/dev/tty").is_ok();
    io::stdout().is_terminal() && is_capable && has_keys()
}

/// Takes over the terminal until the user quits.
pub fn run(profile: Profile, settings: &Settings, live: Option<Live>) -> io::Result<()> {
    show(&mut terminal::Terminal::open(live)?, profile, settings)
}

enum Input {
    Key(KeyEvent),
    Resized,
    Grown(Box<Profile>),
    End,
}

/// A terminal, or a test.
trait Console {
    /// Columns and lines.
    fn size(&self) -> (usize, usize);

    fn draw(&mut self, lines: Vec<Line>) -> io::Result<()>;

    /// Whether input is waiting, so that drawing would be wasted.
    fn is_behind(&self) -> bool;

    fn next(&mut self, is_frozen: bool) -> io::Result<Input>;

    fn live(&self) -> Option<&Live>;
}

fn show(console: &mut impl Console, mut profile: Profile, settings: &Settings) -> io::Result<()> {
    let mut state = State::new(&profile, settings, console.live().is_some());
    loop {
        match show_once(console, &profile, settings, &mut state)? {
            Input::Grown(grown) => {
                state.rename(|symbol| symbol.after_growth(&profile, &grown));
                profile = *grown;
            }
            Input::End => return Ok(()),
            _ => {}
        }
    }
}

/// Returns the input after which the numbers no longer hold.
fn show_once(
    console: &mut impl Console,
    whole: &Profile,
    settings: &Settings,
    state: &mut State,
) -> io::Result<Input> {
    if whole.samples.len() >= SLOW && !state.is_live {
        let (width, height) = console.size();
        let notice = Line::from(" Adding up…".to_owned().dim());
        let lines = [notice].into_iter().chain(std::iter::repeat(Line::default()));
        console.draw(lines.take(height).map(|line| line.fit(width)).collect())?;
    }
    let switches = state.switches;
    let Switches { part, project, inlining, .. } = switches;
    let mut profile = Cow::Borrowed(whole);
    if let Some(part) = part {
        profile.to_mut().keep_parts(|number| number == part);
    }
    if let Some(weighting) = switches.measure.weighting() {
        weighting.apply(profile.to_mut()).map_err(io::Error::other)?;
    }
    let project = project.then(|| settings.project.as_ref().unwrap_or(&Project::Guessed));
    let code = Code::of_project(&profile, inlining, project);
    let filter = switches.narrow(&settings.filter, &profile);
    let of_all_events = Filter { events: settings.filter.events.clone(), ..filter.clone() };
    let has_several = profile.events.len() > 1 && profile.graph.is_none();
    let ratios = has_several
        .then(|| Ratios::of(&Selection::new(&code, &of_all_events), switches.everything))
        .flatten();
    let selection = Selection::new(&code, &filter);
    let stacks = selection.tree();
    let overview = (!switches.everything).then(|| Overview::of(stacks.clone()));
    let mut view =
        View::new(&selection, &stacks, overview.as_ref(), ratios, settings, state, console.size());
    loop {
        if !console.is_behind() {
            console.draw(view.draw())?;
        }
        match console.next(view.state.is_frozen)? {
            Input::Key(key) if view.press(key, console.live()).is_break() => return Ok(Input::End),
            input @ Input::Key(_) if view.state.switches != switches => {
                // A weighting adds rows of its own, which renumbers the functions.
                if view.state.switches.measure.weighting() != switches.measure.weighting() {
                    view.state.forget_functions();
                }
                return Ok(input);
            }
            Input::Key(_) => {}
            Input::Resized => view.resize(console.size()),
            input => return Ok(input),
        }
    }
}
