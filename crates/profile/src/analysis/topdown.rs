//! The first level of top-down analysis: what became of the slots in which a core can issue an
//! operation.
//!
//! The names of the events say what they count, so a recording needs nothing else to be read on
//! another machine.

/// What an event counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Total,
    Retiring,
    BadSpec,
    FeBound,
    BeBound,
    /// Slots that got an operation, whether or not it retired.
    Issued,
    /// Slots lost while the core recovered from a misprediction.
    Recovery,
}

/// In the order of the variants.
const INPUTS: [(Input, &str); 7] = [
    (Input::Total, "slots.total"),
    (Input::Retiring, "slots.retiring"),
    (Input::BadSpec, "slots.bad-spec"),
    (Input::FeBound, "slots.fe-bound"),
    (Input::BeBound, "slots.be-bound"),
    (Input::Issued, "slots.issued"),
    (Input::Recovery, "slots.recovery"),
];

impl Input {
    /// The name of an event of which each count is `scale` slots, such as `slots.total/6`. `pmu` is
    /// the type of core on a hybrid CPU.
    pub fn event_name(self, pmu: Option<&str>, scale: u32) -> String {
        let name = on_pmu(pmu, INPUTS[self as usize].1);
        if scale == 1 { name } else { format!("{name}/{scale}") }
    }

    /// The reverse of [`Self::event_name`].
    fn of_event(event: &str) -> Option<(Option<&str>, Input, u32)> {
        let (pmu, name, scale) = match Vec::from_iter(event.split('/'))[..] {
            [name] => (None, name, "1"),
            [name, scale] => (None, name, scale),
            [pmu, name, ""] => (Some(pmu), name, "1"),
            [pmu, name, "", scale] => (Some(pmu), name, scale),
            _ => return None,
        };
        Some((pmu, INPUTS.iter().find(|it| it.1 == name)?.0, scale.parse().ok()?))
    }
}

/// `name` as perf writes it for one type of core.
pub fn on_pmu(pmu: Option<&str>, name: &str) -> String {
    pmu.map_or(name.to_owned(), |pmu| format!("{pmu}/{name}/"))
}

/// What became of a slot. Each is in exactly one category.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Retiring,
    BadSpec,
    FeBound,
    BeBound,
    /// It went to the core's other thread. Only AMD counts such slots as this thread's.
    SmtContention,
}

impl Category {
    /// As in the kernel's `topdown-*` events.
    pub fn name(self) -> &'static str {
        ["retiring", "bad-spec", "fe-bound", "be-bound", "smt"][self as usize]
    }
}

/// The slots in each [`Category`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Slots([f64; 5]);

impl Slots {
    pub fn of(&self, category: Category) -> f64 {
        self.0[category as usize]
    }

    pub fn total(&self) -> f64 {
        self.0.iter().sum()
    }
}

/// How the events of one type of core give its [`Slots`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Formula {
    /// The type of core, on a hybrid CPU.
    pub pmu: Option<String>,
    terms: Vec<Term>,
    /// The category that no event counts, and which gets what the others leave of the total.
    rest: Option<Category>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Term {
    input: Input,
    event: usize,
    scale: u32,
}

impl Formula {
    /// One for each type of core whose events are all among these.
    pub fn all<'a>(events: impl IntoIterator<Item = &'a str>) -> Vec<Formula> {
        let term = |(event, name)| {
            Input::of_event(name).map(|(pmu, input, scale)| (pmu, Term { input, event, scale }))
        };
        let mut terms = Vec::from_iter(events.into_iter().enumerate().filter_map(term));
        terms.sort_by_key(|&(pmu, term)| (pmu, term.input as usize));
        let cores = terms.chunk_by(|a, b| a.0 == b.0);
        cores
            .filter_map(|core| Self::new(core[0].0, core.iter().map(|it| it.1).collect()))
            .collect()
    }

    fn new(pmu: Option<&str>, terms: Vec<Term>) -> Option<Formula> {
        use Input::*;
        let rest = match Vec::from_iter(terms.iter().map(|term| term.input))[..] {
            // Where `slots` leads the perf metrics, they are fractions of it that are rounded to
            // eight bits. So their own sum is the total, as in perf.
            [Retiring, BadSpec, FeBound, BeBound]
            | [Total, Retiring, BadSpec, FeBound, BeBound] => None,
            [Total, Retiring, FeBound, BeBound] => Some(Category::BadSpec),
            [Total, Retiring, FeBound, Issued, Recovery] => Some(Category::BeBound),
            [Total, Retiring, FeBound, BeBound, Issued] => Some(Category::SmtContention),
            _ => return None,
        };
        Some(Formula { pmu: pmu.map(str::to_owned), terms, rest })
    }

    /// The places of its events among those that [`Self::all`] was given.
    pub fn events(&self) -> impl Iterator<Item = usize> + Clone {
        self.terms.iter().map(|term| term.event)
    }

    pub fn categories(&self) -> impl Iterator<Item = Category> + use<> {
        let smt = self.rest.filter(|&rest| rest == Category::SmtContention);
        [Category::Retiring, Category::BadSpec, Category::FeBound, Category::BeBound]
            .into_iter()
            .chain(smt)
    }

    /// `count` gives the count of each of [`Self::events`]. `None` if those that tell of lost
    /// slots have not counted, as under a hypervisor that lets only common events through.
    pub fn slots(&self, count: impl Fn(usize) -> f64) -> Option<Slots> {
        let mut inputs = [0.0; INPUTS.len()];
        for term in &self.terms {
            inputs[term.input as usize] = count(term.event) * f64::from(term.scale);
        }
        let [total, retiring, bad_spec, fe_bound, be_bound, issued, recovery] = inputs;
        // Samples and scaled counts are estimates, so a difference can come out below 0.
        let bad_spec = bad_spec + (issued - retiring + recovery).max(0.0);
        let mut slots = Slots([retiring, bad_spec, fe_bound, be_bound, 0.0]);
        let lost = if self.rest == Some(Category::BeBound) { bad_spec } else { be_bound };
        if let Some(rest) = self.rest {
            slots.0[rest as usize] = (total - slots.total()).max(0.0);
        }
        (fe_bound + lost > 0.0).then_some(slots)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `events` are pairs of a name and a count.
    fn slots(events: &str) -> Option<[f64; 5]> {
        let words = Vec::from_iter(events.split_whitespace());
        let formula = Formula::all(words.iter().copied().step_by(2)).pop()?;
        Some(formula.slots(|event| words[2 * event + 1].parse().unwrap())?.0)
    }

    #[test]
    fn each_set_of_events_gives_the_categories() {
        let common = "cycles 7 slots.fe-bound 30 slots.retiring 40";
        for (others, smt) in [
            ("slots.bad-spec 10 slots.be-bound 20", 0.0),
            ("slots.bad-spec 10 slots.be-bound 20 slots.total 101", 0.0),
            ("slots.total 100 slots.be-bound 20", 0.0),
            ("slots.total/4 25 slots.issued 46 slots.recovery/4 1", 0.0),
            ("slots.total/6 20 slots.issued 50 slots.be-bound 20", 20.0),
        ] {
            let expected = [40.0, 10.0, 30.0, 20.0, smt];
            assert_eq!(slots(&format!("{common} {others}")), Some(expected), "{others}");
        }
    }

    #[test]
    fn estimates_that_disagree_give_no_negative_slots() {
        let events =
            "slots.total 50 slots.retiring 40 slots.issued 39 slots.fe-bound 9 slots.be-bound 2";
        assert_eq!(slots(events), Some([40.0, 0.0, 9.0, 2.0, 0.0]));
    }

    #[test]
    fn events_that_are_missing_doubled_or_dead_give_nothing() {
        let common = "slots.total 100 slots.retiring 40";
        for others in [
            "slots.fe-bound 30",
            "slots.fe-bound 30 cpu_atom/slots.be-bound/ 20",
            "slots.fe-bound 30 slots.be-bound 20 slots.total/6 20",
            "slots.fe-bound 0 slots.be-bound 0",
            "slots.fe-bound 0 slots.be-bound 0 slots.issued 50",
        ] {
            assert_eq!(slots(&format!("{common} {others}")), None, "{others}");
        }
    }

    #[test]
    fn a_name_tells_what_its_event_counts() {
        for (input, _) in INPUTS {
            for (pmu, scale) in [(None, 1), (None, 8), (Some("cpu_atom"), 1), (Some("cpu_atom"), 5)]
            {
                let name = input.event_name(pmu, scale);
                assert_eq!(Input::of_event(&name), Some((pmu, input, scale)));
            }
        }
    }
}
