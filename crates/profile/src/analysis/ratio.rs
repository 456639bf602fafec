//! Figures that several events give together, such as instructions per cycle.

use super::topdown::{Category, Formula};
use super::{Cost, Selection};
use crate::Event;

/// Top-down events are sampled apart from one another. With this many samples of each, a share of
/// 50% has a standard error of up to 10 points.
const FEWEST_SAMPLES: u64 = 50;

/// One selected event divided by another, or a top-down category's share of all slots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ratio {
    /// Such as `IPC` or `LLC-load-miss`.
    pub name: String,
    /// Whether it is a part of a whole, and so reads best as a percentage.
    pub is_share: bool,
    parts: Parts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Parts {
    /// Columns of costs.
    Pair { numerator: usize, denominator: usize },
    /// The slots of several types of core add up, as their cycles do.
    Topdown(Category, Vec<Formula>),
}

impl Ratio {
    /// Those that the selected events allow.
    pub fn all(selection: &Selection) -> Vec<Self> {
        [Self::of_pairs(selection), Self::of_topdown(selection)].concat()
    }

    /// Both events must have the same modifiers and CPUs.
    fn of_pairs(selection: &Selection) -> Vec<Self> {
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
            let parts = Parts::Pair { numerator, denominator };
            Some(Self { name: name + modifiers + &cores, is_share, parts })
        };
        names.iter().enumerate().filter_map(ratio).collect()
    }

    fn of_topdown(selection: &Selection) -> Vec<Self> {
        let events = &selection.code().profile().events;
        let mut formulas = Formula::all(selection.events().iter().map(|&id| &*events[id].name));
        // Some of the events of one formula can look like all those of another.
        let recorded = Formula::all(events.iter().map(|event| &*event.name));
        let shape = |formula: &Formula| (formula.pmu.clone(), formula.events().count());
        formulas.retain(|formula| recorded.iter().any(|it| shape(it) == shape(formula)));
        let cores = match &formulas[..] {
            [Formula { pmu: Some(pmu), .. }] => format!(" {pmu}"),
            _ => String::new(),
        };
        let categories = formulas.iter().map(|it| Vec::from_iter(it.categories()));
        let ratio = |category: Category| Self {
            name: category.name().to_owned() + &cores,
            is_share: true,
            parts: Parts::Topdown(category, formulas.clone()),
        };
        categories.max_by_key(Vec::len).into_iter().flatten().map(ratio).collect()
    }

    /// Whether it says all that there is to say of the costs in `column`.
    pub fn replaces(&self, column: usize) -> bool {
        let Parts::Topdown(_, formulas) = &self.parts else { return false };
        formulas.iter().flat_map(Formula::events).any(|it| it == column)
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

    /// `None` where the event below the line has no cost, or top-down events have too few samples.
    pub fn of(&self, costs: &[Cost]) -> Option<f64> {
        let weight = |column: usize| costs[column].weight as f64;
        let (part, whole) = match &self.parts {
            &Parts::Pair { numerator, denominator } => (weight(numerator), weight(denominator)),
            Parts::Topdown(category, formulas) => {
                let (mut part, mut whole, mut samples) = (0.0, 0.0, 0_u64);
                for formula in formulas {
                    let Some(slots) = formula.slots(weight) else { continue };
                    (part, whole) = (part + slots.of(*category), whole + slots.total());
                    let most = formula.events().map(|column| costs[column].samples).max();
                    samples = samples.saturating_add(most?);
                }
                (samples >= FEWEST_SAMPLES).then_some((part, whole))?
            }
        };
        (whole > 0.0).then(|| part / whole)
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
