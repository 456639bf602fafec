//! Writes a recording's parts as Callgrind files while it goes on.

mod export;
mod file_name;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

pub use export::{export, part_path};
pub use file_name::{Error as FileNameError, FileName};
use rprof_convert::callgrind::{Options, Origin, Part};
use rprof_output::{Error, Output};
use rprof_profile::analysis::{Code, Filter, Inlining, Selection};
use rprof_profile::{Action, PartBoundary, Profile, Scope};
use rprof_sampler::Writing;
use rprof_sampler::live::{Controller, Diagnostic, Session, describe};
use rprof_symbols::DebugFileLocator;

use crate::triggers::CLIENT_REQUEST;

/// Which files there are to be.
pub struct DumpFiles {
    pub name: FileName,
    pub is_named_by_user: bool,
    /// Otherwise there is no file until there is a dump.
    pub is_always_written: bool,
    /// A dump rewrites the one file with all costs so far, which is what Qt Creator reads.
    pub is_cumulative: bool,
    pub is_combined: bool,
    pub by_process: bool,
    pub by_thread: bool,
    /// Each file gets its own pid, number and trigger.
    pub options: Options,
}

impl DumpFiles {
    /// Fails if the files of `pid` could not be written.
    pub(crate) fn check(&self, pid: u32) -> Result<(), crate::Error> {
        let base = self.name.path(pid);
        if base.is_dir() {
            return Err(crate::Error::IsDirectory(base));
        }
        if !base.starts_with("/dev") {
            rprof_output::check_writable(&base, self.is_named_by_user)?;
        }
        Ok(())
    }
}

/// The files of a dump, or why it failed.
pub type Written = Result<Vec<PathBuf>, String>;

#[derive(Default)]
struct Log {
    diagnostics: Vec<Diagnostic>,
    latest: Option<Written>,
    count: u32,
    /// How many parts the recording has ended. A cumulative dump ends none.
    ended_parts: u32,
    /// See [`Dumps::copy_for_program`].
    copies: Vec<PathBuf>,
}

pub struct Dumps {
    files: DumpFiles,
    /// The pid by which the first target is known, in its files and to `callgrind_control`.
    pub pid: u32,
    /// The name of the recording, if it is kept in the folder of the files.
    recording: Option<String>,
    /// How many parts have been written, by the pid in the files. Only the writer takes this lock.
    parts: Mutex<BTreeMap<u32, u32>>,
    log: Mutex<Log>,
}

impl Dumps {
    /// Has the session show it each part, on the writer's thread.
    pub fn start(files: DumpFiles, pid: u32, session: &mut Session<impl Controller>) -> Arc<Self> {
        let recording =
            session.path.as_deref().and_then(|it| name_beside(it, &files.name.path(pid)));
        let (parts, log) = Default::default();
        let dumps = Arc::new(Self { files, pid, recording, parts, log });
        let reader = dumps.clone();
        session.part_reader =
            Some(Arc::new(move |total, boundary| reader.read_part(total, boundary)));
        if dumps.files.is_always_written {
            let dumps = dumps.clone();
            session.inspect_in_turn(move |total| dumps.begin(total.segment()));
        }
        dumps
    }

    /// Dumps all processes now.
    pub fn request(self: &Arc<Self>, session: &mut Session<impl Controller>, trigger: String) {
        if self.files.is_cumulative {
            let dumps = self.clone();
            session.inspect(move |total| dumps.dump(total, Scope::All, Some(&trigger)));
        } else {
            session.end_part(Action::Dump { trigger });
        }
    }

    pub fn base(&self) -> PathBuf {
        self.files.name.path(self.pid)
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().expect("logging does not panic")
    }

    pub fn take_diagnostics(&self) -> Vec<Diagnostic> {
        take(&mut self.log().diagnostics)
    }

    pub fn latest(&self) -> Option<Written> {
        self.log().latest.clone()
    }

    pub fn count(&self) -> u32 {
        self.log().count
    }

    /// Writes the base file without costs, so that KCachegrind can open it and ask for dumps.
    fn begin(&self, profile: &Profile) {
        let mut parts = self.parts.lock().expect("dumping does not panic");
        if let Err(error) = self.open(&Code::new(profile, Inlining::Shown), self.pid, &mut parts) {
            self.log()
                .diagnostics
                .push(Diagnostic::warning(format!("{} (start)", describe(&error))));
        }
    }

    /// Writes the part that `boundary` ends or, at the end, what is left.
    fn read_part(&self, total: &mut Writing, boundary: Option<&PartBoundary>) {
        match boundary {
            Some(PartBoundary { scope, action: Action::Dump { trigger }, .. }) => {
                self.dump(total, *scope, Some(trigger));
                self.log().ended_parts += 1;
            }
            None if self.files.is_always_written || self.count() > 0 => {
                take(&mut self.log().copies).iter().for_each(|copy| drop(fs::remove_file(copy)));
                self.dump(total, Scope::All, None);
            }
            _ => {}
        }
    }

    /// Without a `trigger`, it is the last part.
    fn dump(&self, total: &mut Writing, scope: Scope, trigger: Option<&str>) {
        let mut paths = Vec::new();
        let written = match total.part() {
            Ok(profile) => {
                let outcome = self.write(&profile, scope, trigger, &mut paths);
                outcome.map(|()| paths).map_err(|error| describe(&error))
            }
            Err(error) => Err(format!("cannot read the recording's earlier samples: {error}")),
        };
        let mut log = self.log();
        if let Some(trigger) = trigger {
            log.count += 1;
            log.diagnostics.push(match &written {
                Ok(paths) => {
                    let paths = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy()));
                    let paths =
                        if paths.is_empty() { "nothing".into() } else { paths.join(" and ") };
                    Diagnostic::verbose(format!("dumped {paths} ({trigger})"))
                }
                Err(cause) => Diagnostic::warning(format!("{cause} ({trigger})")),
            });
        }
        log.latest = Some(written);
    }

    fn write(
        &self,
        profile: &Profile,
        scope: Scope,
        trigger: Option<&str>,
        written: &mut Vec<PathBuf>,
    ) -> Result<(), Error> {
        let mut parts = self.parts.lock().expect("dumping does not panic");
        let code = Code::new(profile, Inlining::Shown);
        for (pid, filter) in self.groups(profile, scope) {
            let is_numbered = trigger.is_some() && !self.files.is_cumulative;
            if is_numbered || self.files.is_combined || self.files.by_thread {
                self.open(&code, pid, &mut parts)?;
            }
            let count = parts.entry(pid).or_default();
            let mut options = Options { part: *count + 1, pid, ..self.files.options.clone() };
            *count += u32::from(is_numbered);
            if let Some(trigger) = trigger {
                options.trigger = trigger.to_owned();
            }
            options.origin = self.origin(profile, &filter);
            let base = self.files.name.path(pid);
            let is_appended = self.files.is_combined || is_stream(&base);
            let stem = |pid| match is_numbered {
                true => self.files.name.path(pid).with_added_extension(options.part.to_string()),
                false => self.files.name.path(pid),
            };
            let selection = Selection::new(&code, &filter);
            let (locator, by_thread) = (DebugFileLocator::default(), self.files.by_thread);
            export(&selection, &options, &locator, by_thread, |part| {
                let path = if is_appended { base.clone() } else { part_path(&stem(pid), &part) };
                if is_appended {
                    append(&path, &part)?
                } else {
                    self.replace(&path, Some(&part))?;
                    if let [own_pid] = filter.pids[..]
                        && let copy = part_path(&stem(own_pid), &part)
                        && copy != path
                        && self.files.by_process
                        && options.trigger.starts_with(CLIENT_REQUEST)
                    {
                        self.copy_for_program(copy, &part);
                    }
                }
                written.push(path);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn origin(&self, profile: &Profile, filter: &Filter) -> Option<Origin> {
        let (run, part) = (profile.run.clock_start, self.log().ended_parts + 1);
        Some(Origin { name: self.recording.clone()?, run, part, pid: filter.pids.first().copied() })
    }

    /// Under Valgrind a program's pid is the one that was started. Here the two differ, so a dump
    /// that the program asked for is also under the program's own, for as long as that runs.
    fn copy_for_program(&self, path: PathBuf, part: &Part) {
        if self.replace(&path, Some(part)).is_ok() {
            self.log().copies.push(path);
        }
    }

    /// Before the first part of a process. A base file from `convert` would be counted twice.
    fn open(&self, code: &Code, pid: u32, parts: &mut BTreeMap<u32, u32>) -> Result<(), Error> {
        let base = self.files.name.path(pid);
        if parts.contains_key(&pid) || is_stream(&base) {
            return Ok(());
        }
        parts.insert(pid, 0);
        if self.files.is_combined || self.files.by_thread {
            return self.replace(&base, None);
        }
        let nothing = Filter { times: Vec::from([const { 0..0 }; 1]), ..Filter::default() };
        let options = Options { trigger: "start".into(), pid, ..self.files.options.clone() };
        let (selection, locator) = (Selection::new(code, &nothing), DebugFileLocator::default());
        export(&selection, &options, &locator, false, |part| self.replace(&base, Some(&part)))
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

    fn replace(&self, path: &Path, part: Option<&Part>) -> Result<(), Error> {
        let contents = |out: &mut Output| part.map_or(Ok(()), |part| part.write(out));
        let is_chosen = self.files.is_named_by_user && path == self.base();
        if is_chosen {
            rprof_output::create(path, contents)
        } else {
            rprof_output::displace(path, contents)
        }
        .map(drop)
    }
}

/// The name of `file`, if it is in the same folder as `other`.
fn name_beside(file: &Path, other: &Path) -> Option<String> {
    let name = file.file_name()?;
    let is_beside =
        fs::canonicalize(other.with_file_name(name)).ok()? == fs::canonicalize(file).ok()?;
    name.to_str().filter(|_| is_beside).map(str::to_owned)
}

/// Whether it is a device or a pipe, which can have no numbered files beside it.
fn is_stream(path: &Path) -> bool {
    path.starts_with("/dev") && fs::metadata(path).is_ok_and(|file| !file.is_file())
}

fn append(path: &Path, part: &Part) -> Result<(), Error> {
    rprof_output::fill(&mut rprof_output::append(path)?, |out| part.write(out))
        .map_err(|source| Error::Io { path: path.into(), source })
}
