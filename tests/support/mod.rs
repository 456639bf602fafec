//! What the tests share: a scratch directory, compiled workloads, and processes that get cleaned up.

mod cgroup;
mod costs;
mod recording;
mod steal;
mod time_limit;
mod user;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use cgroup::Cgroup;
pub use costs::Folded;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
pub use recording::Recording;
use rprof_sampler::live::real_counters;
use time_limit::TimeLimit;

/// Says that the current test leaves something out. It bypasses the harness's capture, so that
/// a plain `cargo test` shows it.
pub fn skip(reason: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes()).unwrap();
}

/// Whether all of `tools` are on PATH. A missing one skips the test, or fails it in CI.
pub fn have(tools: &[&str]) -> bool {
    let path = std::env::var_os("PATH").unwrap();
    let installed = |tool: &str| std::env::split_paths(&path).any(|dir| dir.join(tool).exists());
    let Some(missing) = tools.iter().find(|tool| !installed(tool)) else { return true };
    assert!(std::env::var_os("CI").is_none(), "{missing} is not installed");
    skip(&format!("{missing} is not installed"));
    false
}

/// Whether the tests run as root. If not, the test is skipped.
pub fn have_root() -> bool {
    let root = nix::unistd::geteuid().is_root();
    if !root {
        skip("it needs root");
    }
    root
}

/// Waits for something that is bound to happen, however busy the machine is.
pub fn wait_until(what: &str, mut happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !happened() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The path of a source file in `tests/workloads`.
pub fn workload(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/workloads").join(name)
}

/// A directory for one test, in which its commands run, and a limit on their time.
pub struct Scratch {
    dir: tempfile::TempDir,
    _limit: TimeLimit,
    /// The value of `RPROF_EVENT`.
    event: &'static str,
    stolen_before: f64,
}

impl Scratch {
    /// It samples cycles wherever there is a PMU, as users do.
    pub fn new() -> Self {
        Self::with_limit(time_limit::LIMIT)
    }

    /// For tests that weigh time.
    pub fn on_clock(self) -> Self {
        Self { event: "cpu-clock", ..self }
    }

    pub fn with_limit(limit: Duration) -> Self {
        let dir = tempfile::tempdir().unwrap();
        // Tests that run as root also run commands here as an ordinary user.
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o1777)).unwrap();
        let limit = TimeLimit::new(dir.path().canonicalize().unwrap(), limit);
        // Without a PMU the clock is the default, and naming it spares each run the notice.
        static HAS_PMU: LazyLock<bool> = LazyLock::new(|| !real_counters(false, true).is_empty());
        let event = if *HAS_PMU { "" } else { "cpu-clock" };
        Self { dir, _limit: limit, event, stolen_before: steal::total() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A shell command line. In it, `rprof` is the executable under test and `$W` is
    /// `tests/workloads`.
    pub fn shell(&self, line: &str) -> Command {
        let rprof = Path::new(env!("CARGO_BIN_EXE_rprof")).parent().unwrap();
        let mut command = Command::new("sh");
        command
            .args(["-c", line])
            .current_dir(self.dir.path())
            .env("PATH", format!("{}:{}", rprof.display(), std::env::var("PATH").unwrap()))
            .env("W", workload(""))
            .env("TMPDIR", self.dir.path())
            .env("RPROF_EVENT", self.event)
            .env_remove("DEBUGINFOD_URLS")
            .stdin(Stdio::null());
        command
    }

    /// Runs a command line that has to succeed.
    #[track_caller]
    pub fn run(&self, line: &str) -> Finished {
        self.try_run(line).succeeded(line)
    }

    pub fn try_run(&self, line: &str) -> Finished {
        self.shell(line).output().unwrap().into()
    }

    /// Starts a single command, with pipes for all three streams.
    pub fn start(&self, line: &str) -> Running {
        let mut command = self.shell(&format!("exec {line}"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Running(Some(command.spawn().unwrap()))
    }
}

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self, line: &str) -> Finished {
        assert_eq!(self.code, Some(0), "`{line}` failed: {}", self.stderr);
        self
    }
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

/// A process that is killed when it is dropped.
pub struct Running(Option<Child>);

impl Running {
    pub fn pid(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn read_line(&mut self) -> String {
        let stdout = self.0.as_mut().unwrap().stdout.as_mut().unwrap();
        let mut line = String::new();
        // A buffer of one byte leaves the later lines in the pipe.
        BufReader::with_capacity(1, stdout).read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    pub fn write_line(&mut self, line: &str) {
        writeln!(self.0.as_mut().unwrap().stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Closes its input and waits for it.
    pub fn finish(mut self) -> Finished {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
