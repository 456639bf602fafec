//! Finds what each event of a list means on a machine.

use perf_event_open_sys::bindings::*;
use rprof_profile::Rate;

use super::error::closest;
use super::pmu::Pmu;
use super::syntax::{self, Item, Term};
use super::{Encoding, Error, EventSpec, Machine, Modifiers, generic};

/// More than the tracepoints of a whole kernel.
const MOST_EVENTS: usize = 10_000;

impl Machine {
    /// Reads the argument of `-e`.
    pub fn parse(&self, list: &str) -> Result<Vec<EventSpec>, Error> {
        let mut specs = Vec::new();
        for item in syntax::items(list)? {
            specs.extend(self.item(&item)?);
            if specs.len() > MOST_EVENTS {
                return Err(Error::malformed(
                    item.text,
                    format!("that makes over {MOST_EVENTS} events"),
                ));
            }
        }
        Ok(specs)
    }

    /// A pattern of tracepoints gives several events.
    fn item(&self, item: &Item) -> Result<Vec<EventSpec>, Error> {
        let text = item.text;
        let (mut specs, own_modifiers, terms) = if let Some(rest) = text.strip_prefix("mem:") {
            let (encoding, modifiers) = breakpoint(text, rest)?;
            (vec![spec(text, vec![encoding])], modifiers, Vec::new())
        } else if let Some((head, rest)) = text.split_once('/') {
            let lacks_slash = || Error::malformed(text, "its terms must end with a /");
            let (terms, modifiers) = rest.split_once('/').ok_or_else(lacks_slash)?;
            let (common, own): (Vec<_>, Vec<_>) =
                syntax::terms(terms).partition(|(key, _)| ["name", "period", "freq"].contains(key));
            (self.with_terms(text, head, &own)?, modifiers.trim_start_matches(':'), common)
        } else {
            let (specs, modifiers) = self.plain(text)?;
            (specs, modifiers, Vec::new())
        };
        let modifiers = Modifiers::parse(&[own_modifiers, item.group_modifiers].concat());
        let modifiers = modifiers.map_err(|reason| Error::malformed(text, reason))?;
        for spec in &mut specs {
            if !item.group_modifiers.is_empty() {
                let is_open = !own_modifiers.is_empty() || spec.name.ends_with('/');
                spec.name.extend([if is_open { "" } else { ":" }, item.group_modifiers]);
            }
            (spec.modifiers, spec.follows) = (modifiers.clone(), item.follows);
            terms.iter().try_for_each(|&term| apply_common(spec, text, term))?;
        }
        Ok(specs)
    }

    /// `head` is a PMU, or else an event.
    fn with_terms(&self, text: &str, head: &str, terms: &[Term]) -> Result<Vec<EventSpec>, Error> {
        let is_meant = |pmu: &&Pmu| pmu.answers_to(head) || head == "cpu" && pmu.is_hybrid;
        let pmus: Vec<&Pmu> = self.pmus.iter().filter(is_meant).collect();
        if pmus.iter().any(|pmu| pmu.name.ends_with("probe")) {
            let reason = "define the probe with `perf probe`, and name its tracepoint";
            return Err(Error::malformed(text, reason));
        }
        if !pmus.is_empty() {
            return Ok(vec![on_pmus(text, &pmus, terms)?]);
        }
        let mut specs = match self.named(text, head, terms)? {
            Some(spec) => vec![spec],
            None if head.contains(':') && terms.is_empty() => self.plain(head)?.0,
            None => {
                let known = self.pmus.iter().map(|pmu| pmu.name.clone()).chain(self.names());
                return Err(Error::unknown("PMU or event", head, known));
            }
        };
        if let [spec] = &mut specs[..] {
            spec.name = text.to_owned();
        }
        Ok(specs)
    }

    /// Reads `NAME[:MODIFIERS]` or `SYSTEM:TRACEPOINT[:MODIFIERS]`.
    fn plain<'t>(&self, text: &'t str) -> Result<(Vec<EventSpec>, &'t str), Error> {
        let (head, rest) = text.split_once(':').unwrap_or((text, ""));
        let (name, modifiers) = rest.split_once(':').unwrap_or((rest, ""));
        let tracepoints = if name.is_empty() { Vec::new() } else { self.tracepoints(head, name) };
        if tracepoints.is_empty() {
            return match self.named(text, head, &[])? {
                Some(spec) => Ok((vec![spec], rest)),
                None => Err(self.misspelt(head, name)),
            };
        }
        let resolve = |name: String| {
            let id = self.tracepoint_id(&name).ok_or_else(|| Error::NoTracing(name.clone()))?;
            let name = if modifiers.is_empty() { name } else { format!("{name}:{modifiers}") };
            Ok(spec(&name, vec![Encoding::new(PERF_TYPE_TRACEPOINT, id)]))
        };
        Ok((tracepoints.into_iter().map(resolve).collect::<Result<_, _>>()?, modifiers))
    }

    fn misspelt(&self, head: &str, after_colon: &str) -> Error {
        if Modifiers::parse(after_colon).is_ok() {
            // The name of a tracepoint is easily given without its system.
            let whole = self.tracepoints("*", head).into_iter().next();
            let meant = closest(head, self.names()).or(whole);
            return Error::Unknown { kind: "event", name: head.to_owned(), meant };
        }
        let name = format!("{head}:{after_colon}");
        match self.tracing {
            Some(_) => Error::unknown("tracepoint", &name, self.tracepoints("*", "*")),
            None => Error::NoTracing(name),
        }
    }

    fn names(&self) -> impl Iterator<Item = String> {
        generic::names().chain(self.pmus.iter().flat_map(Pmu::events))
    }

    /// An event that is known by one word.
    fn named(&self, text: &str, name: &str, terms: &[Term]) -> Result<Option<EventSpec>, Error> {
        let cores = || self.pmus.iter().filter(|pmu| pmu.is_hybrid);
        let tool = generic::TOOLS.iter().find(|tool| tool.0 == name).map(|tool| tool.1);
        let encodings = match (generic::find(name), syntax::raw_code(name)) {
            _ if tool.is_some() => Vec::new(),
            (Some((kind, config)), _) if kind == PERF_TYPE_SOFTWARE || cores().count() == 0 => {
                vec![Encoding::new(kind, config)]
            }
            (Some((kind, config)), _) => cores().map(|pmu| pmu.generic(kind, config)).collect(),
            (_, Some(code)) if cores().count() == 0 => vec![Encoding::new(PERF_TYPE_RAW, code)],
            (_, Some(code)) => cores().map(|pmu| pmu.raw(code)).collect(),
            (None, None) => {
                let pmus = self.pmus.iter().filter(|pmu| pmu.event_named(name).is_some());
                let (pmus, terms) = (Vec::from_iter(pmus), [&[(name, None)], terms].concat());
                return (!pmus.is_empty()).then(|| on_pmus(text, &pmus, &terms)).transpose();
            }
        };
        match terms.first() {
            Some((key, _)) => Err(Error::malformed(
                text,
                format!("{name} takes the terms name, period and freq, and not {key:?}"),
            )),
            None => Ok(Some(EventSpec { tool, ..spec(text, encodings) })),
        }
    }
}

fn spec(name: &str, encodings: Vec<Encoding>) -> EventSpec {
    let (name, modifiers) = (name.to_owned(), Modifiers::default());
    EventSpec { name, encodings, tool: None, modifiers, rate: None, follows: false, scale: None }
}

fn on_pmus(text: &str, pmus: &[&Pmu], terms: &[Term]) -> Result<EventSpec, Error> {
    let encodings = pmus.iter().map(|pmu| pmu.encode(text, terms)).collect::<Result<_, _>>()?;
    Ok(EventSpec { scale: pmus[0].scale(terms), ..spec(text, encodings) })
}

/// Applies one of the terms that every event takes.
fn apply_common(spec: &mut EventSpec, text: &str, (key, value): Term) -> Result<(), Error> {
    let number = value.and_then(syntax::number).filter(|number| (1..1 << 63).contains(number));
    match (key, value, number) {
        ("name", Some(name), _) if !name.is_empty() => spec.name = name.to_owned(),
        ("period", _, Some(period)) => spec.rate = Some(Rate::Period(period)),
        ("freq", _, Some(frequency)) => spec.rate = Some(Rate::Frequency(frequency)),
        ("name", ..) => return Err(Error::malformed(text, "the name is missing")),
        _ => return Err(Error::malformed(text, format!("{key} takes a number from 1 up"))),
    }
    Ok(())
}

/// Reads `ADDRESS[/LENGTH][:ACCESS][:MODIFIERS]`, and returns the modifiers too.
fn breakpoint<'t>(text: &str, rest: &'t str) -> Result<(Encoding, &'t str), Error> {
    let malformed = |reason| Error::malformed(text, reason);
    let (place, rest) = rest.split_once(':').unwrap_or((rest, ""));
    let (access, modifiers) = match rest.split_once(':') {
        Some(both) => both,
        None if rest.starts_with(['r', 'w', 'x']) => (rest, ""),
        None => ("", rest),
    };
    let (breakpoint, usual_length) = match access {
        "" | "rw" | "wr" => (HW_BREAKPOINT_RW, "4"),
        "r" => (HW_BREAKPOINT_R, "4"),
        "w" => (HW_BREAKPOINT_W, "4"),
        "x" => (HW_BREAKPOINT_X, "8"),
        _ => return Err(malformed("the access is r, w, rw or x")),
    };
    let (address, length) = place.split_once('/').unwrap_or((place, usual_length));
    let address = syntax::number(address).ok_or_else(|| malformed("the address is no number"))?;
    let length = syntax::number(length).filter(|length| [1, 2, 4, 8].contains(length));
    let length = length.ok_or_else(|| malformed("the length is 1, 2, 4 or 8"))?;
    let config = [0, address, length, 0];
    Ok((Encoding { kind: PERF_TYPE_BREAKPOINT, config, breakpoint, cpus: None }, modifiers))
}
