//! A program that profiles itself gets the right shares, and is afterwards as it was.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::hint::black_box;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::{Duration, Instant};

use nix::time::ClockId;
use rprof_api::{Profiler, ProfilerOptions};

#[inline(always)]
fn spin(milliseconds: u64) {
    let now = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
    let end = now() + Duration::from_millis(milliseconds);
    while now() < end {
        (0..100_000).for_each(|step| _ = black_box(step));
    }
}

macro_rules! spinners {
    ($($name:ident $milliseconds:literal)*) => {$(
        #[inline(never)]
        fn $name() {
            spin($milliseconds);
            black_box(());
        }
    )*};
}

spinners!(before_start 20 on_old_thread 450 on_new_thread 150 while_paused 100);

/// Signals, limits, priority, threads, descriptors, children and mapped files.
fn state() -> Vec<String> {
    let read = |name| fs::read_to_string(format!("/proc/thread-self/{name}")).unwrap();
    let (status, stat, maps) = (read("status"), read("stat"), read("maps"));
    // glibc installs a handler of its own with the first thread, which has been started by now.
    let keys = ["SigBlk", "SigIgn", "SigCgt", "Threads"];
    let lines = status.lines().filter(|line| keys.iter().any(|key| line.starts_with(key)));
    let files = maps.lines().filter_map(|line| line.split_whitespace().nth(5));
    let priority = stat.rsplit_once(") ").unwrap().1.split(' ').skip(15).take(2);
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().count().to_string();
    let all = lines.chain(files).chain(priority).map(String::from);
    all.chain([read("limits"), read("children"), descriptors]).collect()
}

/// The kernel lists a thread for a moment after it has been joined.
fn assert_returns_to(expected: &[String]) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while state() != expected && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(state(), expected);
}

/// The bytes that have been allocated and not freed.
fn heap() -> isize {
    HEAP.0.load(Ordering::Relaxed)
}

fn profile(options: &ProfilerOptions) {
    before_start();
    let mut profiler = Profiler::start_with(options).unwrap();
    on_old_thread();
    profiler.pause().unwrap();
    while_paused();
    profiler.resume().unwrap();
    std::thread::spawn(on_new_thread).join().unwrap();
    let recording = profiler.stop().unwrap();

    let share = |name| recording.function(name).map_or(0.0, |it| it.inclusive_share);
    assert_eq!([share("before_start"), share("while_paused")], [0.0; 2]);
    // A hypervisor's pauses are in the samples, and in no thread's own clock.
    assert!((0.5..0.9).contains(&share("on_old_thread")), "{}", share("on_old_thread"));
    assert!((0.1..0.5).contains(&share("on_new_thread")), "{}", share("on_new_thread"));
    assert!(recording.profile().threads.iter().all(|thread| !thread.name.starts_with("rprof:")));
}

fn main() {
    let options =
        ProfilerOptions { events: Some("cpu-clock".into()), ..ProfilerOptions::default() };
    std::thread::spawn(|| {}).join().unwrap();
    while state().iter().all(|line| line != "Threads:\t1") {}
    let first = state();
    profile(&options);
    assert_returns_to(&first);
    let heap_before = heap();
    profile(&options);
    drop(Profiler::start_with(&options).unwrap());
    assert_returns_to(&first);
    assert!(heap() - heap_before < 1024, "{} bytes have leaked", heap() - heap_before);

    let unknown = ProfilerOptions { events: Some("no-such-event".into()), ..options };
    assert!(matches!(Profiler::start_with(&unknown), Err(rprof_api::Error::Event(_))));
}

struct Counting(AtomicIsize);

#[global_allocator]
static HEAP: Counting = Counting(AtomicIsize::new(0));

// SAFETY: it passes every call on to the system's allocator.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size() as isize, Ordering::Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size() as isize, Ordering::Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}
