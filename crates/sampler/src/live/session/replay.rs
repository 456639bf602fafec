//! Plays the samples of a real program into the rings of a machine with 128 busy CPUs, and has a
//! session read them. The program is stopped meanwhile, so that its mappings stay.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rprof_output::Destination;
use rprof_profile::{Rate, Record};

use super::{Session, Unwinders};
use crate::live::clock::thread_cpu_time;
use crate::live::rings::Entry;
use crate::live::rings::simulated::Kernel;
use crate::live::{Child, DEFAULT_FREQUENCY, Options, Target, now};
use crate::{NoHooks, Patience, Payload, PerfRecord, spec};

const CPUS: u32 = 128;
const PERIOD: u64 = 1_000_000_000 / DEFAULT_FREQUENCY;

/// A ring of this machine wakes the recorder when it has so many samples.
const ROUND: usize = 8;

/// Above PID_MAX_LIMIT, so that no real thread has it.
const FIRST_TID: u32 = 5 << 20;

/// The places in a sample of its thread id, its time and its period.
const FIELDS: [usize; 3] = [28, 32, 40];

/// That of PERF_SAMPLE_IDENTIFIER.
const EVENT_ID: std::ops::Range<usize> = 8..16;

/// Is killed when it is dropped.
struct ProcessGroup(Child);

impl ProcessGroup {
    fn signal(&self, signal: Signal) {
        killpg(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        self.0.wait().unwrap();
    }
}

struct Replay {
    session: Session,
    _program: ProcessGroup,
    /// The used bytes and the last word of each.
    samples: Vec<(Vec<u8>, u64)>,
    kernels: Vec<Kernel>,
    /// The time of the latest sample.
    time: u64,
    _folder: tempfile::TempDir,
}

impl Replay {
    /// Takes about `count` samples of a shell command, which must run for long enough.
    fn capture(line: &str, count: usize) -> Replay {
        let mut command = Command::new("sh");
        command.args(["-c", line]).process_group(0).stdout(Stdio::null());
        let events = spec::parse("cpu-clock").unwrap();
        let options = Options { events, ..Options::default() };
        let fast = Options { rate: Rate::Frequency(10_000), ..options.clone() };
        let folder = tempfile::tempdir().unwrap();
        let file = Destination::prepare(&folder.path().join("rprof.data")).unwrap();
        let (mut session, child) =
            Session::start(Target::Command(command), &fast, Some(file), NoHooks).unwrap();
        let (program, mut samples) = (ProcessGroup(child.unwrap()), Vec::<(Vec<u8>, u64)>::new());
        while session.counts().samples < count as u64 / 10 {
            session.step(&[], Duration::MAX).unwrap();
            assert!(!session.is_over(), "{line} has ended too soon");
        }
        while samples.len() < count {
            session.poller.wait(&session.rings, &[], Duration::from_millis(1)).unwrap();
            assert!(!session.is_over(), "{line} has ended too soon");
            samples.extend(take_samples(&mut session));
        }
        program.signal(Signal::SIGSTOP);
        // Each real CPU has an event. On one CPU, a second event's samples are dropped as doubles.
        let id = samples[0].0[EVENT_ID].to_vec();
        samples.iter_mut().for_each(|(bytes, _)| bytes[EVENT_ID].copy_from_slice(&id));
        session.recorder.mark_mappings_stale();

        let (cpus, time) = (Vec::from_iter(0..CPUS), now());
        let kernels;
        (session.rings, kernels) = session.rings.for_cpus(CPUS, &options, session.sampling.plan());
        session.unwinders = Unwinders::new(options.unwinding, &cpus, time);
        session.sampling.simulate_cpus(&cpus);
        Replay { session, samples, kernels, time, _program: program, _folder: folder }
    }

    /// Each CPU has a thread, which goes through the samples from a place of its own. Returns the
    /// time that the session took, and the CPU time of its own thread.
    fn play(&mut self, samples_a_cpu: usize) -> [Duration; 2] {
        let ([mut taken, mut own], count) = ([Duration::ZERO; 2], self.samples.len());
        for step in 1..=samples_a_cpu {
            self.time += PERIOD;
            for (cpu, kernel) in self.kernels.iter_mut().enumerate() {
                // Only every tenth, since they were taken ten times as often. The 1 brings the others.
                let index = cpu * count / CPUS as usize + 10 * step + 10 * step / count;
                let (bytes, last_word) = &mut self.samples[index % count];
                let (tid, time) = (FIRST_TID + cpu as u32, self.time - cpu as u64);
                let values: [&[u8]; 3] =
                    [&tid.to_le_bytes(), &time.to_le_bytes(), &PERIOD.to_le_bytes()];
                for (at, value) in FIELDS.into_iter().zip(values) {
                    bytes[at..][..value.len()].copy_from_slice(value);
                }
                assert!(kernel.write(bytes, *last_word));
            }
            let began = (Instant::now(), thread_cpu_time());
            if step % ROUND == 0 || step == samples_a_cpu {
                self.session.drain_until(self.time);
            }
            if step % (100 * ROUND) == 0 {
                self.session.flush();
            }
            taken += began.0.elapsed();
            own += thread_cpu_time() - began.1;
        }
        [taken, own]
    }

    fn finish(self) {
        self.session.finish(&mut |_| Patience::SkipDownloads).unwrap();
    }
}

fn take_samples(Session { rings, sampling, .. }: &mut Session) -> Vec<(Vec<u8>, u64)> {
    let mut samples = Vec::new();
    rings.look();
    rings.drain((now(), u64::MAX), &sampling.layout(), |_, entry| {
        if let Entry::Record(_, raw, 1) = entry
            && let Some(PerfRecord { payload: Payload::Sample(sample), .. }) = sampling.decode(raw)
            && let Some(user) = sample.user
        {
            let used = user.stack.as_ptr_range().end.addr() - raw.0.as_ptr().addr();
            samples.push((raw.0[..used].to_vec(), user.stack.len() as u64));
        }
    });
    samples
}

#[test]
fn more_threads_find_the_same_stacks() {
    const STEPS: usize = 12;
    let recursion = "f() { [ $1 = 0 ] || f $(($1 - 1)); }; while :; do f 5; done";
    let mut replay = Replay::capture(recursion, 500);
    let mut play = |threads| {
        replay.session.unwinders.set_threads(threads);
        replay.session.flush();
        replay.play(STEPS);
        let batch = replay.session.recorder.flush();
        let samples = batch.records.iter().flat_map(|record| match record {
            Record::Samples(samples) => &samples[..],
            _ => &[],
        });
        let stacks =
            Vec::from_iter(samples.filter(|it| it.count > 0).map(|it| (it.thread, it.stack)));
        replay.session.output.add(batch);
        (stacks, replay.session.unwinders.frame_count())
    };
    let [(alone, _), (helped, frames)] = [play(0), play(3)];
    replay.finish();
    assert_eq!(alone.len(), STEPS * CPUS as usize);
    assert!(helped == alone);
    assert!(frames > CPUS as usize, "{frames}");
}

/// For `scripts/benchmark --rings`. Prints what a second takes with no more threads, and with two.
#[test]
#[ignore = "it is a benchmark"]
fn time_a_second() {
    const SECOND: usize = DEFAULT_FREQUENCY as usize;
    let mut replay = Replay::capture(&std::env::var("REPLAYED").unwrap(), 10_000);
    for threads in [0, 2] {
        replay.session.unwinders.set_threads(threads);
        replay.play(SECOND / 2);
        let [taken, own] = replay.play(SECOND).map(|it| it.as_secs_f64());
        println!("seconds: {taken} {own}");
    }
    replay.finish();
}
