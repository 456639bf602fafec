//! The events that a machine describes in sysfs and tracefs.

use std::path::{Path, PathBuf};

use rprof_profile::analysis::Pattern;

use super::generic;
use super::pmu::{Pmu, names_in, read_line};

pub struct Machine {
    sysfs: PathBuf,
    pub(super) pmus: Vec<Pmu>,
    /// The folder of tracepoints, if it may be read.
    pub(crate) tracing: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Hardware,
    Software,
    Tool,
    Cache,
    Pmu,
    Tracepoint,
}

/// An event that has a name. The machine may still be unable to count it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub family: Family,
    /// The usual one first.
    pub names: Vec<String>,
}

impl Default for Machine {
    fn default() -> Self {
        Self::at(Path::new("/sys"))
    }
}

impl Machine {
    pub fn at(sysfs: &Path) -> Machine {
        let devices = sysfs.join("bus/event_source/devices");
        let pmus = names_in(&devices).into_iter().filter_map(|name| Pmu::open(&devices, name));
        let tracing = ["kernel/tracing/events", "kernel/debug/tracing/events"];
        let tracing = tracing.map(|it| sysfs.join(it)).into_iter().find(|it| it.is_dir());
        Machine { sysfs: sysfs.to_owned(), pmus: pmus.collect(), tracing }
    }

    /// The name of a CPU's type of core, such as `cpu_atom`.
    pub fn pmu_of(&self, cpu: u32) -> Option<&str> {
        Some(&self.pmus.iter().find(|pmu| pmu.is_hybrid && pmu.has_cpu(cpu))?.name)
    }

    /// The CPU's vendor, family, model and features.
    pub(super) fn modalias(&self) -> Option<String> {
        read_line(self.sysfs.join("devices/system/cpu/modalias"))
    }

    pub fn shows_tracepoints(&self) -> bool {
        self.tracing.is_some()
    }

    /// The names of the PMUs that take terms, each with its terms.
    pub fn formats(&self) -> impl Iterator<Item = (&str, Vec<String>)> {
        // These take a path, which no term can give.
        let pmus = self.pmus.iter().filter(|pmu| !pmu.name.ends_with("probe"));
        pmus.map(|pmu| (pmu.name.as_str(), pmu.fields())).filter(|(_, fields)| !fields.is_empty())
    }

    pub fn list(&self) -> Vec<Listed> {
        let mut list = Vec::new();
        let mut add = |family, names: &[&str]| {
            list.push(Listed { family, names: names.iter().map(|&name| name.into()).collect() });
        };
        generic::HARDWARE.iter().for_each(|names| add(Family::Hardware, names));
        generic::SOFTWARE.iter().for_each(|names| add(Family::Software, names));
        generic::TOOLS.iter().for_each(|&(name, _)| add(Family::Tool, &[name]));
        generic::cache_events().iter().for_each(|(name, _)| add(Family::Cache, &[name]));
        for pmu in &self.pmus {
            pmu.events().for_each(|event| add(Family::Pmu, &[&format!("{}/{event}/", pmu.name)]));
        }
        self.tracepoints("*", "*").iter().for_each(|name| add(Family::Tracepoint, &[name]));
        list
    }

    /// Those that two patterns match, as `system:name`.
    pub(super) fn tracepoints(&self, system: &str, name: &str) -> Vec<String> {
        let matching = |folder: &Path, pattern: &str| {
            let (mut names, pattern) = (names_in(folder), Pattern::from(pattern));
            names.retain(|name| pattern.matches(name));
            names
        };
        let Some(tracing) = &self.tracing else { return Vec::new() };
        let mut found = Vec::new();
        for system in matching(tracing, system) {
            let folder = tracing.join(&system);
            let names = matching(&folder, name).into_iter();
            let names = names.filter(|name| folder.join(name).join("id").exists());
            found.extend(names.map(|name| format!("{system}:{name}")));
        }
        found
    }

    pub(super) fn tracepoint_id(&self, name: &str) -> Option<u64> {
        read_line(self.tracing.as_ref()?.join(name.replacen(':', "/", 1)).join("id"))?.parse().ok()
    }
}
