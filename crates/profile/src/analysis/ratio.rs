//! Figures that two events give together, such as instructions per cycle.

use super::{Cost, Selection};
use crate::Event;

/// One selected event divided by another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ratio {
    /// Such as `IPC` or `LLC-load-miss`.
    pub name: String,
    /// Whether it is a part of a whole, and so reads best as a percentage.
    pub is_share: bool,
    /// Columns of costs.
    numerator: usize,
    denominator: usize,
}

impl Ratio {
    /// Those that the selected events allow. Both events must have the same modifiers and CPUs.
    pub fn all(selection: &Selection) -> Vec<Self> {
        let events = &selection.code().profile().events;
        let names: Vec<_> = selection.events().iter().map(|&id| split(&events[id])).collect();
        let cpus = |column: usize| &events[selection.events()[column]].cpus;
        let ratio = |(numerator, &(event, ref modifiers)): (usize, &(&str, String))| {
            let is_share = event != "instructions";
            // Of the shares, reports show those of misses: `cache-misses` gives `cache-miss`.
            let name = if is_share {
                format!("{}-miss", event.strip_suffix("-misses")?)
            } else {
                "IPC".to_owned()
            };
            let whole = Self::denominator_of(event)?;
            let is_whole = |&column: &usize| {
                (names[column].0, &names[column].1, cpus(column))
                    == (&whole, modifiers, cpus(numerator))
            };
            let denominator = (0..names.len()).find(is_whole)?;
            // Each type of core has a column of its own.
            let cores = events[selection.events()[denominator]]
                .name
                .split_once('/')
                .filter(|_| cpus(numerator).is_some());
            let cores = cores.map_or(String::new(), |(pmu, _)| format!(" {pmu}"));
            Some(Self { name: name + modifiers + &cores, is_share, numerator, denominator })
        };
        names.iter().enumerate().filter_map(ratio).collect()
    }

    /// The event that another is usually divided by, both by perf's generic names.
    pub fn denominator_of(event: &str) -> Option<String> {
        Some(match event {
            "instructions" | "stalled-cycles-frontend" | "stalled-cycles-backend" => {
                "cycles".into()
            }
            "cache-misses" => "cache-references".into(),
            "branch-misses" => "branches".into(),
            _ => format!("{}s", event.strip_suffix("-misses")?),
        })
    }

    /// `None` where the event below the line has no cost.
    pub fn of(&self, costs: &[Cost]) -> Option<f64> {
        let (numerator, denominator) = (costs[self.numerator], costs[self.denominator]);
        (denominator.weight > 0).then(|| numerator.weight as f64 / denominator.weight as f64)
    }
}

/// An event's usual name, and what else is said of it: its modifiers and, unless its CPUs tell that,
/// its PMU.
fn split(event: &Event) -> (&str, String) {
    let (name, on_pmu) = match Vec::from_iter(event.name.split('/'))[..] {
        [_, name, ""] if event.cpus.is_some() => (name, String::new()),
        [_, name, modifiers] if event.cpus.is_some() => (name, format!(":{modifiers}")),
        [pmu, name, modifiers] => (name, format!(" {pmu}/{modifiers}")),
        _ => (&*event.name, String::new()),
    };
    let (name, modifiers) = name.split_at(name.find(':').unwrap_or(name.len()));
    let name = match name {
        "cpu-cycles" => "cycles",
        "branch-instructions" => "branches",
        name => name,
    };
    (name, modifiers.to_owned() + on_pmu.trim_end_matches('/'))
}
