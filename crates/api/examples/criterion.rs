//! Profiles Criterion's benchmarks. Each gets an `rprof.data` in its folder under `target/criterion`.
//!
//! In your own `benches`, give `Rprof` to `criterion_group!` as `config`, and run
//! `cargo bench -- --profile-time 5`.

#![expect(clippy::print_stdout, reason = "it is no library")]

use std::hint::black_box;
use std::path::Path;
use std::time::Duration;

use criterion::Criterion;
use rprof_api::{Profiler, ProfilerOptions, Recording};

#[derive(Default)]
struct Rprof(Option<Profiler>);

impl criterion::profiler::Profiler for Rprof {
    fn start_profiling(&mut self, _: &str, folder: &Path) {
        std::fs::create_dir_all(folder).unwrap();
        let output = Some(folder.join("rprof.data"));
        self.0 =
            Some(Profiler::start_with(&ProfilerOptions { output, ..Default::default() }).unwrap());
    }

    fn stop_profiling(&mut self, _: &str, _: &Path) {
        let recording = self.0.take().expect("it was started").stop().unwrap();
        for function in recording.functions().iter().take(3) {
            println!("{:5.1}% {}", 100.0 * function.self_share, function.name);
        }
    }
}

#[inline(never)]
fn fibonacci(n: u32) -> u64 {
    if n < 2 { 1 } else { fibonacci(n - 1) + fibonacci(n - 2) }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    Criterion::default()
        .with_profiler(Rprof::default())
        .profile_time(Some(Duration::from_secs(1)))
        .output_directory(folder.path())
        .bench_function("fibonacci", |bencher| bencher.iter(|| fibonacci(black_box(20))));

    let saved = Recording::open(folder.path().join("fibonacci/profile/rprof.data"))?;
    assert!(saved.function("fibonacci")?.inclusive_share > 0.8);
    Ok(())
}
