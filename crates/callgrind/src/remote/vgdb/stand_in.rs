//! `callgrind_control` heeds only what `vgdb -l` lists with Valgrind's command line. So a second
//! process, which does nothing, has one that reads like such a listing of the profiled pid.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// How its command line begins.
const TITLE: &str = "rprof: listing for callgrind_control\n";

/// `vgdb` reads a page of it.
const LONGEST_COMMAND: usize = 1500;

pub struct StandIn(Child);

impl StandIn {
    pub fn start(pid: u32, command: &[String]) -> io::Result<StandIn> {
        let command = command.join(" ").replace(char::is_control, " ");
        let command = &command[..command.floor_char_boundary(LONGEST_COMMAND)];
        // Upstream's script wants the first name and Debian's the second. Each skips the other line.
        // An rprof that was started under one of them is listed already.
        let own = std::env::args_os().next().filter(|_| pid == std::process::id());
        let lines: Vec<String> = (["valgrind", "valgrind.bin"].into_iter())
            .filter(|name| {
                !own.as_ref().is_some_and(|own| own.as_bytes().ends_with(name.as_bytes()))
            })
            .map(|name| format!("use --pid={pid} for {name} --tool=callgrind {command}"))
            .collect();
        Command::new("/proc/self/exe")
            .arg0(TITLE.to_owned() + &lines.join("\n"))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // What is sent to the recorder's group must leave it to clean up.
            .process_group(0)
            .spawn()
            .map(StandIn)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn dismiss(&mut self) {
        self.0.kill().ok();
    }

    /// Names the files to remove if the recorder cannot.
    pub fn remove_at_death<'p>(&mut self, paths: impl Iterator<Item = &'p Path>) -> io::Result<()> {
        let list = paths.flat_map(|path| [path.as_os_str().as_bytes(), b"\0"]).flatten();
        self.0.stdin.as_ref().expect("it is piped").write_all(&list.copied().collect::<Vec<_>>())
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.dismiss();
        self.0.wait().ok();
    }
}

/// To be called first in `main`. It does not return in the stand-in, whose input ends when the
/// recorder dies.
pub fn stand_in_if_asked() {
    if std::env::args_os().next().is_some_and(|name| name.as_bytes().starts_with(TITLE.as_bytes()))
    {
        nix::sys::prctl::set_name(c"vgdb-listing").ok();
        let mut list = Vec::new();
        io::stdin().read_to_end(&mut list).ok();
        for path in list.split(|&byte| byte == 0) {
            std::fs::remove_file(OsStr::from_bytes(path)).ok();
        }
        std::process::exit(0);
    }
}
