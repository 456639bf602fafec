//! Puts the recorder's batches together into a profile, and has another thread name their frames.

use std::io;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::{Duration, UNIX_EPOCH};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use rprof_profile::{LibraryKind, Names, Profile, Record, Run};
use rprof_symbols::{DebugFileLocator, KernelOrigin, Symbolizer};

use super::command;
use super::description::Description;
use super::host::FileHost;
use crate::Batch;
use crate::recorder::Unnamed;

pub struct ProfileBuilder {
    pub profile: Profile,
    unnamed: Sender<(KernelOrigin, Unnamed)>,
    names: Receiver<Names>,
    naming: JoinHandle<()>,
}

impl ProfileBuilder {
    pub fn start(locator: DebugFileLocator) -> io::Result<ProfileBuilder> {
        let ((unnamed, to_name), (named, names)) = (unbounded(), unbounded());
        let mut symbolizer = Symbolizer::new(locator, 0);
        let naming = thread::Builder::new().name("namer".into()).spawn(move || {
            for (origin, unnamed) in to_name {
                symbolizer.set_kernel_origin(origin);
                named.send(Unnamed::name(unnamed, &mut symbolizer)).ok();
            }
            // The profile is finished while the parsed debug information is freed.
            drop(named);
            drop(symbolizer);
        })?;
        Ok(ProfileBuilder { profile: Profile::default(), unnamed, names, naming })
    }

    pub fn add(&mut self, batch: Batch, kernel: KernelOrigin) {
        for record in batch.records {
            self.profile.apply(record).expect("the recorder defines what it uses");
        }
        self.unnamed.send((kernel, batch.unnamed)).ok();
    }

    /// Calls `waiting` now and then until the last frames have their names.
    pub fn finish(self, host: &FileHost, waiting: &mut dyn FnMut()) -> Profile {
        let ProfileBuilder { mut profile, unnamed, names, naming } = self;
        drop(unnamed);
        loop {
            match names.recv_timeout(Duration::from_millis(100)) {
                Ok(names) => profile.apply(Record::Names(names)).expect("the frames are defined"),
                Err(RecvTimeoutError::Timeout) => waiting(),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        profile.rewrite_stacks();
        name_late(&mut profile, host);
        naming.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        profile
    }
}

/// `perf inject` puts a build id after the mapping that it is for.
fn name_late(profile: &mut Profile, host: &FileHost) {
    let mut any = false;
    for library in &mut profile.libraries {
        if library.kind == LibraryKind::Unreadable && library.build_id.is_none() {
            let listed = host.description.build_ids.get(Path::new(&library.path));
            library.build_id = listed.cloned().flatten();
            any |= library.build_id.is_some();
        }
    }
    if any {
        rprof_symbols::rename(profile, &host.locator, &mut |_| {});
    }
}

pub fn describe_run(profile: &mut Profile, description: Description, clock_start: u64) {
    let of_day = description.clock.map(|(day, _)| Duration::from_nanos(day));
    let written = || description.written?.duration_since(UNIX_EPOCH).ok();
    let length = Duration::from_nanos(profile.status.duration);
    let started = of_day.or_else(|| written()?.checked_sub(length));
    let words = &description.run.command;
    let launched = command::launched(words, description.first_exec.as_deref());
    profile.status.partial = launched.is_none();
    profile.run = Run {
        command: launched.unwrap_or(words).to_vec(),
        pids: profile.threads.iter().map(|it| it.pid).filter(|&pid| pid > 0).take(1).collect(),
        started_at: started.unwrap_or_default().as_secs(),
        clock_start,
        unwinding: description.events.unwinding(),
        stack_copy: description.events.stack_copy(),
        by_perf: true,
        ..description.run
    };
}
