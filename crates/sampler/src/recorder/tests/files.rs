//! When files are opened and closed.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rprof_address::RuntimeAddress;
use rprof_symbols::{Binary, Symbolizer};

use super::*;

const EXECUTABLE: &str = "/proc/self/exe";
const SECOND: u64 = 1_000_000_000;
/// No other generated code is still mapped.
const LIVE_CODE: RuntimeAddress = RuntimeAddress(0x70_0000);

/// A machine on which every file is this test's executable.
#[derive(Clone, Default)]
struct Files(Arc<Mutex<FilesState>>);

#[derive(Default)]
struct FilesState {
    now: u64,
    is_unmapped: bool,
    opened: Vec<Weak<Binary>>,
}

impl Files {
    fn state(&self) -> MutexGuard<'_, FilesState> {
        self.0.lock().unwrap()
    }

    fn is_open(&self) -> bool {
        self.state().opened.iter().any(|binary| binary.strong_count() > 0)
    }

    fn library() -> Mapping {
        let inode = fs::metadata(EXECUTABLE).unwrap().ino();
        Mapping {
            identity: FileIdentity::Inode { major: 0, minor: 0, inode },
            ..mapping("/lib/a", 0x5000)
        }
    }

    fn observe(&mut self, recorder: &mut Recorder, time: u64, task: Task, payload: Payload) {
        recorder.observe(PerfRecord { time, task, event: EventId::new(0), payload }, self);
    }

    /// Takes a sample from `time` in the library, and says whether it was found there.
    fn sample(&mut self, recorder: &mut Recorder, time: u64) -> bool {
        let sample = RawSample { ip: RuntimeAddress(0x5010), ..RawSample::default() };
        self.observe(recorder, time, PARENT, Payload::Sample(sample));
        recorder.regions(PARENT.pid).unwrap().at(RuntimeAddress(0x5010)).is_some()
    }

    /// Flushes a second later, and names the batch.
    fn flush(&self, recorder: &mut Recorder, symbolizer: &mut Symbolizer) {
        self.state().now += SECOND;
        recorder.flush().unnamed.name(symbolizer);
    }
}

impl Host for Files {
    fn open(&mut self, _: Task, mapping: &Mapping) -> Backing {
        if mapping.is_anonymous() {
            return Backing::Generated;
        }
        let binary = Arc::new(Binary::from_file(&File::open(EXECUTABLE).unwrap()).unwrap());
        self.state().opened.push(Arc::downgrade(&binary));
        Backing::Binary(binary)
    }

    fn mappings(&mut self, _: Task) -> Vec<Mapping> {
        vec![Files::library()]
    }

    fn for_flushes(&mut self) -> Option<Box<dyn Host + Send>> {
        Some(Box::new(self.clone()))
    }

    fn now(&mut self) -> u64 {
        self.state().now
    }

    fn is_mapped(&mut self, _: u32, _: Range<RuntimeAddress>, _: Option<&Path>) -> bool {
        !self.state().is_unmapped
    }

    fn has_code(&mut self, _: u32, addresses: Range<RuntimeAddress>) -> bool {
        addresses.contains(&LIVE_CODE)
    }
}

fn with_files() -> (Files, Recorder, Symbolizer) {
    let symbolizer = Symbolizer::new(Default::default(), 0);
    (Files::default(), Recorder::new(Unwinding::FramePointer, 1, 0), symbolizer)
}

#[test]
fn a_file_that_was_unmapped_stays_open_until_its_samples_are_read() {
    let (mut files, mut recorder, mut symbolizer) = with_files();
    files.state().is_unmapped = true;
    for time in 0..5 {
        assert!(files.sample(&mut recorder, time));
        files.flush(&mut recorder, &mut symbolizer);
        assert!(files.is_open());
    }
    files.flush(&mut recorder, &mut symbolizer);
    assert!(!files.is_open());
}

#[test]
fn the_regions_that_a_jit_has_given_back_are_forgotten() {
    let (mut files, mut recorder, mut symbolizer) = with_files();
    for round in 0..3 {
        for piece in 1..=2000 {
            let start = (round * 2000 + piece) << 20;
            files.observe(&mut recorder, 0, PARENT, Payload::Mmap(mapping("//anon", start)));
        }
        files.flush(&mut recorder, &mut symbolizer);
        files.flush(&mut recorder, &mut symbolizer);
        let regions = recorder.regions(PARENT.pid).unwrap();
        assert!(regions.iter().map(|it| it.start).eq([LIVE_CODE]));
    }
}

#[test]
fn a_program_that_is_run_again_and_again_stays_open() {
    let (mut files, mut recorder, mut symbolizer) = with_files();
    for _ in 0..5 {
        let exec = Payload::Comm { name: "cc".into(), exec: true };
        for payload in [exec, Payload::Mmap(Files::library()), Payload::Exit] {
            files.observe(&mut recorder, 0, CHILD, payload);
        }
        files.flush(&mut recorder, &mut symbolizer);
        assert!(files.state().opened[0].strong_count() > 0);
    }
    files.flush(&mut recorder, &mut symbolizer);
    assert!(!files.is_open());
}

#[test]
fn a_loss_opens_no_file_that_is_mapped_as_before() {
    let (mut files, mut recorder, _) = with_files();
    for _ in 0..3 {
        assert!(files.sample(&mut recorder, 0));
        files.observe(&mut recorder, 0, PARENT, Payload::Lost(1));
    }
    assert_eq!(files.state().opened.len(), 1);
}
