//! More threads for reading and unwinding, once the recorder's own is not enough.
//!
//! Before each round they share out the rings, and walk the stacks of the new samples. What has to be
//! done in order of time, such as weighing and interning, stays with the recorder.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use rayon::iter::{IntoParallelIterator, ParallelIterator};
use rayon::{ThreadBuilder, ThreadPool, ThreadPoolBuilder};
use rprof_profile::Unwinding;
use rprof_unwind::StackFrame;

use crate::decode::Raw;
use crate::live::clock::thread_cpu_time;
use crate::live::rings::{Reader, Rings};
use crate::live::sampling::Sampling;
use crate::recorder::{MappedCode, Unwinder};
use crate::sys::process::{self, Wakeups};
use crate::{Payload, PerfRecord, WalkedStack};

/// On a smaller machine, the threads would take much of their time from the target. With more of
/// them, the recorder's own part is the limit.
const CPUS_A_THREAD: usize = 4;
const MOST_THREADS: usize = 8;

/// The share of a CPU above which there is another thread, and below which there are none.
const BUSY: f64 = 0.5;
const IDLE: f64 = 0.25;

/// The nanoseconds over which that share is measured.
const WINDOW: u64 = 200_000_000;

pub struct Unwinders {
    unwinding: Unwinding,
    most_threads: usize,
    pool: Option<ThreadPool>,
    /// For each thread of the pool, with room for a record.
    unwinders: Vec<Mutex<(Unwinder, Vec<u8>)>>,
    /// For each ring.
    walks: Vec<Walks>,
    /// When the window began, and the recorder's CPU time then.
    window: (u64, Duration),
    /// What the pool has used since.
    cpu_time: Duration,
}

/// The stacks of one CPU's samples that the recorder has not come to yet.
#[derive(Default)]
struct Walks {
    /// The time, the generation and the place in `frames` of each.
    samples: VecDeque<(u64, u64, Range<usize>)>,
    frames: Vec<StackFrame>,
}

impl Unwinders {
    /// To be made on the recorder's thread, at `time`.
    pub fn new(unwinding: Unwinding, cpus: &[u32], time: u64) -> Self {
        let unwinds = matches!(unwinding, Unwinding::Auto | Unwinding::Dwarf);
        let last_cpu = cpus.iter().max().copied().unwrap_or(0);
        Self {
            unwinding,
            most_threads: if unwinds { MOST_THREADS.min(cpus.len() / CPUS_A_THREAD) } else { 0 },
            pool: None,
            unwinders: Vec::new(),
            walks: (0..=last_cpu).map(|_| Walks::default()).collect(),
            window: (time, thread_cpu_time()),
            cpu_time: Duration::ZERO,
        }
    }

    /// Suits the number of threads to the CPU time that the records up to `time` have taken.
    pub fn adapt(&mut self, time: u64) {
        if self.most_threads < 2 || time < self.window.0 + WINDOW {
            return;
        }
        let (then, used) = std::mem::replace(&mut self.window, (time, thread_cpu_time()));
        let used = self.window.1.saturating_sub(used) + std::mem::take(&mut self.cpu_time);
        let load = used.as_nanos() as f64 / (time - then) as f64;
        self.set_threads(threads_for(load, self.unwinders.len()).min(self.most_threads));
    }

    pub fn set_threads(&mut self, count: usize) {
        if count == self.unwinders.len() {
            return;
        }
        log::debug!("unwinding on {count} more threads");
        self.pool = (count > 0).then(|| start_pool(count)).flatten();
        self.unwinders
            .resize_with(count, || Mutex::new((Unwinder::new(self.unwinding), Vec::new())));
        if self.pool.is_none() {
            self.walks.fill_with(Walks::default);
        }
    }

    /// Walks the samples that [`Rings::look`] has found, if there are threads for that.
    pub fn walk(&mut self, rings: &mut Rings, sampling: &Sampling, code: MappedCode) {
        let Self { pool: Some(pool), unwinders, walks, .. } = self else { return };
        unwinders.iter_mut().flat_map(Mutex::get_mut).for_each(|it| it.0.refresh(code));
        let may_stall = rings.may_stall();
        let walk_ring = |(cpu, reader, mut walks): (u32, &mut Reader, Walks)| {
            let thread = pool.current_thread_index().expect("it runs in the pool");
            let (unwinder, room) = &mut *unwinders[thread].lock().expect("no thread has panicked");
            let began = thread_cpu_time();
            walks.forget_used();
            reader.preview(may_stall, room, |raw| _ = walks.add(raw, sampling, unwinder, code));
            (cpu, walks, thread_cpu_time() - began)
        };
        let job = |(cpu, reader)| (cpu, reader, std::mem::take(&mut walks[cpu as usize]));
        let jobs = Vec::from_iter(rings.readers().map(job));
        let done: Vec<_> = pool.install(|| jobs.into_par_iter().map(walk_ring).collect());
        for (cpu, of_cpu, cpu_time) in done {
            walks[cpu as usize] = of_cpu;
            self.cpu_time += cpu_time;
        }
    }

    /// Of the latest round.
    #[cfg(test)]
    pub fn frame_count(&self) -> usize {
        self.walks.iter().map(|it| it.frames.len()).sum()
    }

    /// The stack of the sample that `cpu` took at `time`. Samples have to be asked for in order.
    pub fn stack(&mut self, cpu: u32, time: u64) -> Option<WalkedStack<'_>> {
        let Walks { samples, frames } = &mut self.walks[cpu as usize];
        while samples.pop_front_if(|it| it.0 < time).is_some() {}
        let (_, generation, place) = samples.pop_front_if(|it| it.0 == time)?;
        Some(WalkedStack { generation, frames: &frames[place] })
    }
}

impl Walks {
    fn forget_used(&mut self) {
        let used = self.samples.front().map_or(self.frames.len(), |it| it.2.start);
        self.frames.drain(..used);
        self.samples.iter_mut().for_each(|it| it.2 = it.2.start - used..it.2.end - used);
    }

    fn add(
        &mut self,
        raw: Raw,
        sampling: &Sampling,
        unwinder: &mut Unwinder,
        code: MappedCode,
    ) -> Option<()> {
        let PerfRecord { time, task, payload: Payload::Sample(sample), .. } =
            sampling.decode(raw)?
        else {
            return None;
        };
        let WalkedStack { generation, frames } = unwinder.walk(task.pid, &sample, code)?;
        let start = self.frames.len();
        self.frames.extend(frames);
        self.samples.push_back((time, generation, start..self.frames.len()));
        Some(())
    }
}

/// `load` is in CPUs. A thread that ends takes its rules with it, so they end only all together.
fn threads_for(load: f64, present: usize) -> usize {
    match load {
        ..IDLE => 0,
        ..BUSY => present,
        _ => present.max((load / BUSY) as usize + 1),
    }
}

fn start_pool(count: usize) -> Option<ThreadPool> {
    let spawn = |thread: ThreadBuilder| process::own_thread("unwinder").spawn(|| thread.run());
    let builder = ThreadPoolBuilder::new()
        .num_threads(count)
        .start_handler(|_| _ = process::ask_for_wakeups(Wakeups::Prompt))
        .spawn_handler(|thread| spawn(thread).map(drop));
    builder.build().inspect_err(|error| log::debug!("unwinding on one thread: {error}")).ok()
}

#[cfg(test)]
mod tests {
    use super::threads_for;

    #[test]
    fn threads_come_with_the_load_and_stay_until_it_is_low() {
        let mut threads = 0;
        let counts = [0.4, 0.6, 1.7, 0.6, 0.3, 0.2].map(|load| {
            threads = threads_for(load, threads);
            threads
        });
        assert_eq!(counts, [0, 2, 4, 4, 4, 0]);
    }
}
