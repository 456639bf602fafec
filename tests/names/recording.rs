//! Reads the names in a recording.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::BufReader;

use rprof_profile::{Function, Library, Location, Profile};

use crate::support::{Running, Scratch, wait_until, workload};

/// Runs what follows as an ordinary user.
pub const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// The calls in each of the `chain` programs.
pub const CHAIN: [&str; 4] = ["main", "outer", "middle", "leaf"];

pub struct Recording(pub Profile);

impl Recording {
    /// Runs `build`, and records the `program` that it makes.
    pub fn of(build: &str) -> Self {
        let scratch = Scratch::new();
        scratch.run(&format!("{build} && rprof record ./program"));
        Self::load(&scratch)
    }

    pub fn load(scratch: &Scratch) -> Self {
        let file = BufReader::new(File::open(scratch.path("rprof.data")).unwrap());
        Self(rprof_profile::file::read(file).unwrap().profile)
    }

    /// Attaches to `target`, which waits for a line, and records it until it ends.
    pub fn attached(scratch: &Scratch, rprof: &str, mut target: Running) -> Self {
        let recorder = attach(scratch, rprof, target.pid());
        target.write_line("");
        let finished = recorder.finish();
        assert_eq!(finished.code, Some(0), "{}", finished.stderr);
        Self::load(scratch)
    }

    pub fn library(&self, name: &str) -> &Library {
        self.0.libraries.iter().find(|library| library.name().contains(name)).unwrap()
    }

    pub fn functions(&self, symbol: &str) -> Vec<&Function> {
        self.0.functions.iter().filter(|it| it.symbol.as_deref() == Some(symbol)).collect()
    }

    pub fn name(&self, location: &Location) -> &str {
        self.0.functions[location.function].symbol.as_deref().unwrap_or("[stripped]")
    }

    /// The sampled stacks, root first, without the frames that have no name.
    pub fn stacks(&self) -> Vec<Vec<&Location>> {
        let ids: BTreeSet<_> = self.0.samples.iter().map(|sample| sample.stack).collect();
        let stack = |id| {
            let frames = self.0.stacks.frames(id);
            let mut stack: Vec<_> = frames.flat_map(|frame| self.0.locations_of(frame)).collect();
            stack.reverse();
            stack
        };
        ids.into_iter().map(stack).collect()
    }

    /// The stacks as lines such as `;main;outer;`.
    pub fn folded(&self) -> String {
        let line = |stack: Vec<&Location>| {
            let names: Vec<_> = stack.into_iter().map(|location| self.name(location)).collect();
            format!(";{};\n", names.join(";"))
        };
        self.stacks().into_iter().map(line).collect::<BTreeSet<_>>().into_iter().collect()
    }

    #[track_caller]
    pub fn assert_calls(&self, calls: &str) {
        let folded = self.folded();
        assert!(folded.contains(&format!(";{calls};")), "no {calls} in\n{folded}");
    }

    /// Checks for a stack of [`CHAIN`], each on the line of `source` that a comment marks as its.
    #[track_caller]
    pub fn assert_chain_with_lines(&self, source: &str) {
        let path = workload(&format!("names/{source}"));
        let text = fs::read_to_string(&path).unwrap();
        let is_at = |location: &Location, name: &str| {
            let line = text.lines().nth((location.line as usize).wrapping_sub(1));
            self.name(location).contains(name)
                && location.file.is_some_and(|file| path == self.0.files[file])
                && line.is_some_and(|line| line.trim_end_matches(" */").ends_with(name))
        };
        let is_chain =
            |calls: &[&Location]| calls.iter().zip(CHAIN).all(|(it, name)| is_at(it, name));
        let stacks = self.stacks();
        let found = stacks.iter().any(|stack| stack.windows(CHAIN.len()).any(is_chain));
        assert!(found, "{}{:?}\n{:?}", self.folded(), self.0.files, stacks.last());
    }
}

/// Starts `rprof` on a process, and waits until it samples.
pub fn attach(scratch: &Scratch, rprof: &str, pid: u32) -> Running {
    let recorder = scratch.start(&format!("{rprof} record -p {pid}"));
    wait_until("the recording has begun", || scratch.path("rprof.data").exists());
    recorder
}

/// Starts a program that says "ready" and then waits for a line.
pub fn start_ready(scratch: &Scratch, line: &str) -> Running {
    let mut target = scratch.start(line);
    assert_eq!(target.read_line(), "ready");
    target
}
