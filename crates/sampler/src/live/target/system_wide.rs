//! Targets that are not a list of threads: CPUs, and cgroups.

use std::fmt;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use crate::live::{Error, proc};
use crate::sys::EventTarget;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SystemWide {
    /// By default, all.
    pub cpus: Option<Vec<u32>>,
    /// As /proc/PID/cgroup spells it, or its folder. By default, every process.
    pub cgroup: Option<PathBuf>,
}

/// The folder of the cgroup, if there is one.
pub struct OpenSystemWide(Option<(PathBuf, File)>);

impl SystemWide {
    pub(crate) fn open(&self) -> Result<OpenSystemWide, Error> {
        let Some(name) = &self.cgroup else { return Ok(OpenSystemWide(None)) };
        let mounts = proc::read_text("/proc/self/mounts".into()).unwrap_or_default();
        let folder = hierarchy(&mounts).map(|root| match name.strip_prefix(root) {
            Ok(_) => name.clone(),
            Err(_) => root.join(name.strip_prefix("/").unwrap_or(name)),
        });
        let folder = folder.filter(|folder| folder.join("cgroup.procs").exists());
        let folder = folder.ok_or_else(|| Error::NoSuchCgroup(name.clone()))?;
        let file = File::open(&folder).map_err(Error::system("open the cgroup"))?;
        Ok(OpenSystemWide(Some((folder, file))))
    }
}

impl fmt::Display for SystemWide {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cgroup {
            Some(name) => write!(f, "cgroup {}", name.display())?,
            None => write!(f, "system wide")?,
        }
        let cpus: Vec<_> = self.cpus.iter().flatten().map(u32::to_string).collect();
        if cpus.is_empty() { Ok(()) } else { write!(f, " on CPU {}", cpus.join(",")) }
    }
}

impl OpenSystemWide {
    pub fn scope(&self) -> EventTarget<'_> {
        self.0
            .as_ref()
            .map_or(EventTarget::Everything, |(_, folder)| EventTarget::Cgroup(folder.as_fd()))
    }

    pub fn processes(&self) -> Vec<u32> {
        let Some((folder, _)) = &self.0 else { return proc::ids_in("/proc").collect() };
        let (mut pids, mut unvisited) = (Vec::new(), vec![folder.clone()]);
        while let Some(folder) = unvisited.pop() {
            pids.extend(proc::ids_listed_in(folder.join("cgroup.procs")));
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            unvisited.extend(entries.map(|entry| entry.path()).filter(|path| path.is_dir()));
        }
        pids
    }
}

/// Where the cgroups that events obey are mounted: their own hierarchy, or else the unified one.
fn hierarchy(mounts: &str) -> Option<&Path> {
    let rank = |line| match Vec::from_iter(str::split(line, ' '))[..] {
        [_, path, "cgroup", options, ..] if options.split(',').any(|it| it == "perf_event") => {
            Some((0, path))
        }
        [_, path, "cgroup2", ..] => Some((1, path)),
        _ => None,
    };
    mounts.lines().filter_map(rank).min_by_key(|&(rank, _)| rank).map(|(_, path)| Path::new(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hierarchy_of_the_events_comes_before_the_unified_one() {
        let unified = "cgroup /c/cpu cgroup rw,cpu 0 0\ncgroup2 /c/unified cgroup2 rw 0 0\n";
        assert_eq!(hierarchy(unified), Some(Path::new("/c/unified")));
        let both = format!("{unified}cgroup /c/perf cgroup rw,perf_event 0 0\n");
        assert_eq!(hierarchy(&both), Some(Path::new("/c/perf")));
    }

    #[test]
    fn without_a_cgroup_events_are_for_every_process() {
        let wide = SystemWide { cpus: Some(vec![0, 3]), cgroup: None };
        assert!(matches!(wide.open().unwrap().scope(), EventTarget::Everything));
        assert_eq!(wide.to_string(), "system wide on CPU 0,3");
    }
}
