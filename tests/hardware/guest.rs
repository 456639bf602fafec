//! A virtual machine with a simulated PMU, which runs a test's commands. See `tests/vm/run`.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use crate::support::{Finished, Scratch, have, workload};

/// Answers each command line with its status, and then the size and the bytes of three files.
const SERVER: &str = r#"echo ready
while IFS= read -r line && [ -n "$line" ]; do
    rm -f rprof.data*
    sh -c "$line" </dev/null >/out 2>/err
    echo $?
    for file in /out /err rprof.data; do cat $file 2>/dev/null | wc -c; cat $file 2>/dev/null; done
done
exit 0"#;

pub struct Guest<'s> {
    /// It gets the `rprof.data` of each command that makes one.
    scratch: &'s Scratch,
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Scratch {
    /// `flags` are those of `tests/vm/run`. `programs` are files here, which are in the
    /// working directory there.
    /// `None` if the test has to be skipped.
    pub fn boot(&self, flags: &str, programs: &str) -> Option<Guest<'_>> {
        have(&["qemu-system-x86_64", "gcc-12", "cpio"]).then_some(())?;
        std::fs::write(self.path("server"), SERVER).unwrap();
        self.run("strip -o rprof.stripped \"$(command -v rprof)\"");
        let run = workload("../vm/run");
        let mut command = self
            .shell(&format!("exec '{}' {flags} rprof.stripped server {programs}", run.display()));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let mut guest = Guest { scratch: self, process, answers };
        assert_eq!(guest.read_line(), "ready", "the guest did not boot");
        guest.run(&format!("for program in {programs}; do cp /bin/$program .; done"));
        Some(guest)
    }
}

impl Guest<'_> {
    /// Runs one line in busybox's shell, as root. `as_user COMMAND` runs a command as nobody.
    pub fn try_run(&mut self, line: &str) -> Finished {
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").unwrap();
        let code =
            self.read_line().parse().unwrap_or_else(|_| panic!("the guest ended in `{line}`"));
        let [stdout, stderr, recording] = [(); 3].map(|()| {
            let mut bytes = vec![0; self.read_line().parse().unwrap()];
            self.answers.read_exact(&mut bytes).map(|()| bytes).unwrap()
        });
        if !recording.is_empty() {
            std::fs::write(self.scratch.path("rprof.data"), recording).unwrap();
        }
        let [stdout, stderr] = [stdout, stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        Finished { code: Some(code), stdout, stderr }
    }

    #[track_caller]
    pub fn run(&mut self, line: &str) -> Finished {
        self.try_run(line).succeeded(line)
    }

    /// Sets a parameter of the PMU.
    pub fn set(&mut self, parameter: &str, value: u32) {
        self.run(&format!("echo {value} >/sys/module/simpmu/parameters/{parameter}"));
    }

    fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        line.trim().to_owned()
    }
}

impl Drop for Guest<'_> {
    fn drop(&mut self) {
        self.process.stdin.as_ref().unwrap().write_all(b"\n").ok();
        self.process.wait().unwrap();
    }
}
