//! A source of events, as its folder in sysfs describes it.

use std::fs;
use std::path::{Path, PathBuf};

use perf_event_open_sys::bindings::*;

use super::syntax::{self, Term};
use super::{Encoding, Error, generic, number_list};

const WORDS: [&str; 4] = ["config", "config1", "config2", "config3"];

pub struct Pmu {
    pub name: String,
    folder: PathBuf,
    kind: u32,
    cpus: Option<Vec<u32>>,
    /// It is that of one type of core.
    pub is_hybrid: bool,
}

/// The names in a folder, in order. There are none if it cannot be read.
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|it| it.file_name().into_string().ok()).collect();
    names.sort();
    names
}

pub fn read_line(path: PathBuf) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

impl Pmu {
    pub fn open(devices: &Path, name: String) -> Option<Pmu> {
        let folder = devices.join(&name);
        let kind = read_line(folder.join("type"))?.parse().ok()?;
        let cores = read_line(folder.join("cpus")).filter(|_| name != "cpu");
        let is_hybrid = cores.is_some();
        // A PMU outside the cores names one CPU of each package to be read from.
        let cpus = cores.or_else(|| read_line(folder.join("cpumask")));
        let cpus = cpus.map(|list| number_list(&list).unwrap_or_default());
        Some(Pmu { name, folder, kind, cpus, is_hybrid })
    }

    /// Whether `name` means it. `imc` means `uncore_imc_0`, `uncore_imc_1` and so on.
    pub fn answers_to(&self, name: &str) -> bool {
        let numbered = self.name.rsplit_once('_').filter(|(_, end)| end.parse::<u32>().is_ok());
        let mut names = [self.name.as_str()].into_iter().chain(numbered.map(|(start, _)| start));
        names.any(|own| own == name || own.strip_prefix("uncore_") == Some(name))
    }

    pub fn is_core(&self) -> bool {
        self.is_hybrid || self.name == "cpu"
    }

    pub fn has_cpu(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }

    /// The files with a dot say more of the event that they are named after.
    pub fn events(&self) -> impl Iterator<Item = String> + use<> {
        let extras = [".scale", ".unit", ".per-pkg", ".snapshot"];
        let names = names_in(&self.folder.join("events")).into_iter();
        names.filter(move |name| !extras.iter().any(|extra| name.ends_with(extra)))
    }

    pub fn event_named(&self, name: &str) -> Option<String> {
        self.events().find(|event| event.eq_ignore_ascii_case(name))
    }

    /// The terms that an event's name stands for.
    pub fn definition(&self, name: &str) -> Option<String> {
        read_line(self.folder.join("events").join(self.event_named(name)?))
    }

    pub fn fields(&self) -> Vec<String> {
        names_in(&self.folder.join("format"))
    }

    /// The scale and unit of the first of `terms` that has them.
    pub fn scale(&self, terms: &[Term]) -> Option<(f64, String)> {
        let event = terms.iter().find_map(|(key, _)| self.event_named(key))?;
        let extra = |ending| read_line(self.folder.join(format!("events/{event}.{ending}")));
        Some((extra("scale")?.parse().ok()?, extra("unit").unwrap_or_default()))
    }

    pub fn raw(&self, config: u64) -> Encoding {
        Encoding { cpus: self.cpus.clone(), ..Encoding::new(self.kind, config) }
    }

    /// A generic hardware or cache event on this PMU.
    pub fn generic(&self, kind: u32, config: u64) -> Encoding {
        let pmu = if self.is_hybrid { u64::from(self.kind) << PERF_PMU_TYPE_SHIFT } else { 0 };
        Encoding { kind, ..self.raw(config | pmu) }
    }

    pub fn encode(&self, text: &str, terms: &[Term]) -> Result<Encoding, Error> {
        let (mut encoding, mut fields) = (self.raw(0), Vec::new());
        for &(key, value) in terms {
            if value.is_some() || self.field(key).is_some() {
                fields.push((key, value));
            } else if let Some(definition) = self.definition(key) {
                for term in syntax::terms(&definition) {
                    // The definition may leave a value, as `?`, to the user.
                    if !terms.iter().any(|&(key, _)| key == term.0) {
                        self.set(&mut encoding, text, term)?;
                    }
                }
            } else if let Some((kind, config)) =
                generic::find(key).filter(|&(kind, _)| self.is_core() && kind != PERF_TYPE_SOFTWARE)
            {
                encoding = self.generic(kind, config);
            } else if let Some(code) = syntax::raw_code(key) {
                encoding.config[0] = code;
            } else {
                let known = self.events().chain(self.fields());
                return Err(Error::unknown("event or term", key, known));
            }
        }
        fields.into_iter().try_for_each(|term| self.set(&mut encoding, text, term))?;
        Ok(encoding)
    }

    /// Which word of the configuration a field is in, and its bits there from the lowest.
    fn field(&self, key: &str) -> Option<(usize, Vec<u32>)> {
        let word = |name| WORDS.iter().position(|&word| word == name);
        if let Some(word) = word(key) {
            return Some((word, (0..u64::BITS).collect()));
        }
        let format = read_line(self.folder.join("format").join(key))?;
        let (name, bits) = format.split_once(':')?;
        let mut bits = number_list(bits)?;
        bits.sort_unstable();
        bits.dedup();
        let word = WORDS.iter().position(|&word| word == name)?;
        bits.iter().all(|&bit| bit < u64::BITS).then_some((word, bits))
    }

    fn set(&self, encoding: &mut Encoding, text: &str, (key, value): Term) -> Result<(), Error> {
        let known =
            || self.fields().into_iter().chain(["name", "period", "freq"].map(String::from));
        let (word, bits) = self.field(key).ok_or_else(|| Error::unknown("term", key, known()))?;
        let most = u64::MAX >> (u64::BITS as usize - bits.len());
        let value = value.map_or(Some(1), syntax::number).filter(|&value| value <= most);
        let reason = || format!("{key} takes a number from 0 to {most:#x}");
        let value = value.ok_or_else(|| Error::malformed(text, reason()))?;
        for (place, bit) in bits.into_iter().enumerate() {
            let word = &mut encoding.config[word];
            *word = *word & !(1 << bit) | (value >> place & 1) << bit;
        }
        Ok(())
    }
}
