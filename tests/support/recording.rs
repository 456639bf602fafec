//! A recording, as stacks of names.

use std::fs::File;
use std::io::BufReader;

use rprof_profile::{FrameId, LibraryKind, Profile, Root, Sample, StackId};

use super::Scratch;

pub struct Recording(pub Profile);

impl Scratch {
    /// Loads `rprof.data`, which has to be undamaged.
    pub fn recording(&self) -> Recording {
        let loaded = self.load("rprof.data").expect("there is a recording");
        assert_eq!(loaded.damage, []);
        Recording(loaded.profile)
    }

    /// Loads a file that may be missing or still being written.
    pub fn load(&self, name: &str) -> Option<rprof_profile::file::Loaded> {
        rprof_profile::file::read(BufReader::new(File::open(self.path(name)).ok()?)).ok()
    }

    /// Waits until a running recorder has written named samples in `function`.
    pub fn wait_for_samples_in(&self, function: &str) {
        super::wait_until(&format!("{function} is sampled"), || {
            self.load("rprof.data").is_some_and(|it| Recording(it.profile).has(function))
        });
    }
}

impl Recording {
    /// The symbols of a stack's user frames, outermost first, with `?` where there is none.
    /// Inlined functions are left out.
    pub fn names(&self, stack: StackId) -> Vec<&str> {
        let profile = &self.0;
        let in_kernel = |frame: FrameId| {
            profile.libraries[profile.frames[frame].library].kind == LibraryKind::Kernel
        };
        let name = |frame| {
            let function = profile.locations_of(frame).last()?.function;
            profile.functions[function].symbol.as_deref()
        };
        let frames = profile.stacks.frames(stack).filter(|&frame| !in_kernel(frame));
        let mut names: Vec<_> = frames.map(|frame| name(frame).unwrap_or("?")).collect();
        names.reverse();
        names
    }

    pub fn samples_in(&self, function: &str) -> impl Iterator<Item = Sample> {
        self.0.samples.iter().filter(move |sample| self.names(sample.stack).contains(&function))
    }

    pub fn has(&self, function: &str) -> bool {
        self.samples_in(function).next().is_some()
    }

    pub fn is_whole(&self, sample: &Sample) -> bool {
        self.0.stacks.root(sample.stack) == Root::Whole
    }
}
