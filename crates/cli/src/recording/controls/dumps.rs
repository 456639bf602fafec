//! Writes a recording's parts as Callgrind files while it goes on.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result};
use rprof_convert::callgrind::{Options, Part};
use rprof_profile::analysis::{Code, Filter, Inlining, Selection};
use rprof_profile::{Action, PartBoundary, Profile, Scope};
use rprof_symbols::DebugFileLocator;

use super::FileName;
use crate::callgrind_files::{self, Detail};
use crate::reading::output::{self, Output};

/// Which files there are to be.
pub struct Files {
    pub name: FileName,
    pub is_named_by_user: bool,
    /// Otherwise there is no file until there is a dump.
    pub is_always_written: bool,
    /// A dump rewrites the one file with all costs so far, which is what Qt Creator reads.
    pub is_cumulative: bool,
    pub is_combined: bool,
    pub by_process: bool,
    pub by_thread: bool,
    pub detail: Detail,
}

/// What became of a dump.
#[derive(Clone)]
pub struct Outcome {
    pub trigger: String,
    pub written: Result<Vec<PathBuf>, String>,
}

#[derive(Default)]
struct Log {
    /// Those that the user has not been told of.
    untold: Vec<Outcome>,
    latest: Option<Outcome>,
    count: u32,
}

pub struct Dumps {
    pub files: Files,
    /// The pid by which the first target is known, in its files and to `callgrind_control`.
    pub pid: u32,
    /// How many parts have been written, by the pid in the files. Only the writer takes this lock.
    parts: Mutex<BTreeMap<u32, u32>>,
    log: Mutex<Log>,
}

impl Dumps {
    pub fn new(files: Files, pid: u32) -> Self {
        Self { files, pid, parts: Mutex::default(), log: Mutex::default() }
    }

    pub fn base(&self) -> PathBuf {
        self.files.name.path(self.pid)
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().expect("logging does not panic")
    }

    pub fn take_untold(&self) -> Vec<Outcome> {
        take(&mut self.log().untold)
    }

    pub fn latest(&self) -> Option<Outcome> {
        self.log().latest.clone()
    }

    pub fn count(&self) -> u32 {
        self.log().count
    }

    /// Writes the base file without costs, so that KCachegrind can open it and ask for dumps.
    pub fn begin(&self, profile: &Profile) {
        let mut parts = self.parts.lock().expect("dumping does not panic");
        if let Err(error) = self.open(&Code::new(profile, Inlining::Shown), self.pid, &mut parts) {
            let outcome = Outcome { trigger: "start".into(), written: Err(format!("{error:#}")) };
            self.log().untold.push(outcome);
        }
    }

    /// Writes what `boundary` is about to claim or, at the end, what is left.
    pub fn read_part(&self, profile: &Profile, boundary: Option<&PartBoundary>) {
        match boundary {
            Some(PartBoundary { scope, action: Action::Dump { trigger }, .. }) => {
                self.dump(profile, *scope, Some(trigger));
            }
            None if self.files.is_always_written || self.count() > 0 => {
                self.dump(profile, Scope::All, None);
            }
            _ => {}
        }
    }

    /// Without a `trigger`, it is the last part.
    pub fn dump(&self, profile: &Profile, scope: Scope, trigger: Option<&str>) {
        let mut written = Vec::new();
        let result = self.write(profile, scope, trigger, &mut written);
        let outcome = Outcome {
            trigger: trigger.map_or(Options::new(0).trigger, str::to_owned),
            written: result.map(|()| written).map_err(|error| format!("{error:#}")),
        };
        let mut log = self.log();
        log.count += u32::from(trigger.is_some());
        log.untold.extend(trigger.map(|_| outcome.clone()));
        log.latest = Some(outcome);
    }

    fn write(
        &self,
        profile: &Profile,
        scope: Scope,
        trigger: Option<&str>,
        written: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let mut parts = self.parts.lock().expect("dumping does not panic");
        let code = Code::new(profile, Inlining::Shown);
        for (pid, filter) in self.groups(profile, scope) {
            let is_numbered = trigger.is_some() && !self.files.is_cumulative;
            if is_numbered || self.files.is_combined || self.files.by_thread {
                self.open(&code, pid, &mut parts)?;
            }
            let count = parts.entry(pid).or_default();
            let mut options = Options { part: *count + 1, ..self.files.detail.options(pid) };
            *count += u32::from(is_numbered);
            trigger.iter().for_each(|&trigger| options.trigger = trigger.to_owned());
            let base = self.files.name.path(pid);
            let is_appended = self.files.is_combined || is_stream(&base);
            let stem = match is_numbered {
                true => base.with_added_extension(options.part.to_string()),
                false => base.clone(),
            };
            let selection = Selection::new(&code, &filter);
            let (finder, by_thread) = (DebugFileLocator::default(), self.files.by_thread);
            callgrind_files::export(&selection, &options, &finder, by_thread, |part| {
                let path =
                    if is_appended { base.clone() } else { callgrind_files::path_of(&stem, &part) };
                if is_appended {
                    append(&path, &part)?
                } else {
                    self.replace(&path, Some(&part))?
                }
                written.push(path);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Before the first part of a process. A base file from `convert` would be counted twice.
    fn open(&self, code: &Code, pid: u32, parts: &mut BTreeMap<u32, u32>) -> Result<()> {
        let base = self.files.name.path(pid);
        if parts.contains_key(&pid) || is_stream(&base) {
            return Ok(());
        }
        parts.insert(pid, 0);
        if self.files.is_combined || self.files.by_thread {
            return self.replace(&base, None);
        }
        let nothing = Filter { times: Vec::from([const { 0..0 }; 1]), ..Filter::default() };
        let options = Options { trigger: "start".into(), ..self.files.detail.options(pid) };
        let (selection, finder) = (Selection::new(code, &nothing), DebugFileLocator::default());
        callgrind_files::export(&selection, &options, &finder, false, |part| {
            self.replace(&base, Some(&part))
        })
    }

    /// The pid and the samples of each set of files.
    fn groups(&self, profile: &Profile, scope: Scope) -> Vec<(u32, Filter)> {
        let (pids, tids) = match scope {
            Scope::All => (vec![], vec![]),
            Scope::Process(pid) => (vec![pid], vec![]),
            Scope::Thread(tid) => (vec![], vec![tid]),
        };
        let filter = Filter { pids, tids, ..Filter::default() };
        if !self.files.by_process {
            return vec![(self.pid, filter)];
        }
        let first = profile.run.pids.first().copied();
        let pids: BTreeSet<u32> = match scope {
            Scope::All => {
                let samples = profile.samples.iter().map(|sample| sample.thread);
                let threads = samples.chain(profile.calls.iter().map(|call| call.thread));
                threads.map(|thread| profile.threads[thread].pid).chain(first).collect()
            }
            _ => profile.threads.iter().filter(|it| scope.holds(it)).map(|it| it.pid).collect(),
        };
        let known_as = |pid| if Some(pid) == first { self.pid } else { pid };
        pids.into_iter()
            .map(|pid| (known_as(pid), Filter { pids: vec![pid], ..filter.clone() }))
            .collect()
    }

    fn replace(&self, path: &Path, part: Option<&Part>) -> Result<()> {
        let contents = |out: &mut Output| part.map_or(Ok(()), |part| part.write(out));
        let is_chosen = self.files.is_named_by_user && path == self.base();
        if is_chosen { output::create(path, contents) } else { output::displace(path, contents) }
            .map(drop)
    }
}

/// Whether it is a device or a pipe, which can have no numbered files beside it.
fn is_stream(path: &Path) -> bool {
    path.starts_with("/dev") && fs::metadata(path).is_ok_and(|file| !file.is_file())
}

fn append(path: &Path, part: &Part) -> Result<()> {
    output::fill(&mut output::append(path)?, |out| part.write(out))
        .with_context(|| format!("cannot write {}", path.display()))
}
