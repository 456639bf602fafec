//! The choice of what a cost measures, and the tables about time.

use rprof_profile::Profile;
use rprof_profile::analysis::{Code, Filter, Inlining, Selection, ThreadState, Weighting};
use rprof_text::numbers::precise_duration;

use super::pages::View;
use super::state::{Menu, Switches};
use crate::report;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Recorded,
    Only(ThreadState),
    WithoutIdle,
    Weighed(Weighting),
    SlowerThan(u64),
}

impl Measure {
    /// Idle threads would fill the first screen, unless there is nothing else.
    pub fn first(profile: &Profile, filter: &Filter, is_live: bool) -> Measure {
        let has_run = || {
            let running = Measure::Only(ThreadState::Running).narrow(filter);
            let code = Code::new(profile, Inlining::Shown);
            Selection::new(&code, &running).total().iter().any(|cost| cost.samples > 0)
        };
        if profile.run.off_cpu && !is_live && has_run() {
            Measure::WithoutIdle
        } else {
            Measure::Recorded
        }
    }

    /// A live profile has folded its samples, and keeps no times.
    pub fn all(profile: &Profile, is_live: bool) -> Vec<Measure> {
        let mut all = vec![Measure::Recorded];
        if profile.run.off_cpu && profile.waiting_event().is_none() {
            all.extend([ThreadState::Running, ThreadState::Waiting].map(Measure::Only));
        }
        if !is_live {
            all.extend(profile.run.off_cpu.then_some(Measure::WithoutIdle));
            let weightings = Weighting::ALL.into_iter().filter(|it| it.source(profile).is_ok());
            all.extend(weightings.map(Measure::Weighed));
            let mut durations =
                Vec::from_iter(profile.timed_calls.iter().map(|call| call.duration));
            durations.sort_unstable();
            let limits = [900, 990, 999]
                .into_iter()
                .filter_map(|it| durations.get(durations.len() * it / 1000));
            all.extend(
                limits.filter(|&it| Some(it) < durations.last()).map(|&it| Measure::SlowerThan(it)),
            );
        }
        all.dedup();
        all
    }

    pub fn weighting(self) -> Option<Weighting> {
        if let Measure::Weighed(weighting) = self { Some(weighting) } else { None }
    }

    pub fn narrow(self, filter: &Filter) -> Filter {
        let mut filter = filter.clone();
        match self {
            Measure::Only(state) => filter.state = Some(state),
            Measure::WithoutIdle => filter.without_idle = true,
            Measure::SlowerThan(limit) => filter.slower_than = Some(limit),
            // Blame moves time out of the calls.
            Measure::Weighed(Weighting::Blame) => filter.slower_than = None,
            Measure::Recorded | Measure::Weighed(Weighting::Latency) => {}
        }
        filter
    }

    /// For the title, unless the name of the event says it.
    pub fn note(self) -> Option<String> {
        (!matches!(self, Measure::Recorded | Measure::Weighed(_))).then(|| self.describe())
    }

    fn describe(self) -> String {
        match self {
            Measure::Recorded => "as recorded",
            Measure::Only(ThreadState::Running) => "running only",
            Measure::Only(ThreadState::Waiting) => "waiting only",
            Measure::WithoutIdle => "without waits for work",
            Measure::Weighed(Weighting::Latency) => {
                "latency: elapsed time, shared among the running threads"
            }
            Measure::Weighed(Weighting::Blame) => "blame: waits, under the stacks that caused them",
            Measure::SlowerThan(limit) => {
                return format!("calls over {}", precise_duration(limit as f64));
            }
        }
        .to_owned()
    }
}

impl View<'_> {
    pub fn measures(&self) -> Menu {
        let item =
            |&measure: &Measure| (measure.describe(), Switches { measure, ..self.state.switches });
        self.menu("Weigh by", self.state.measures.iter().map(item))
    }

    pub fn times(&self) -> Menu {
        let (width, notation) = (Some(self.width.saturating_sub(2)), self.state.notation);
        let mut text = Vec::new();
        // The table of waits has a row for those for work.
        let without_idle = self.settings.filter.without_idle;
        let filter = Filter { without_idle, ..self.selection.filter().clone() };
        report::write_times(
            &mut text,
            &Selection::new(self.selection.code(), &filter),
            &report::Options { width, notation, ..Default::default() },
        )
        .expect("a Vec has room");
        let text = String::from_utf8_lossy(&text);
        let text = Some(text.trim_start_matches('\n')).filter(|it| !it.is_empty());
        let none = match self.state.switches.measure {
            Measure::Weighed(_) => "Press w and choose `as recorded` to see any waits.",
            _ => "There are none: record with --off-cpu or --time-calls.",
        };
        let lines = text.unwrap_or(none).lines();
        self.menu(
            "Waits, timed calls and processes",
            lines.map(|line| (line.to_owned(), self.state.switches)),
        )
    }
}
