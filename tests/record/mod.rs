//! How recordings start, end and fail.

mod ending;
mod family;
mod faults;
mod keeping;
mod long_runs;
mod push;
mod refusing;
mod targets;

use crate::support::{Running, Scratch, wait_until};

/// A directory with `steps.c` built in it.
fn with_steps() -> Scratch {
    let scratch = Scratch::new();
    scratch.run("cc -O2 -g -pthread $W/record/steps.c -o steps");
    scratch
}

impl Scratch {
    fn start_steps(&self) -> Running {
        let mut steps = self.start("./steps");
        assert_eq!(steps.read_line(), "ready");
        steps
    }

    /// Starts a recorder, and returns once it is sampling.
    fn start_recorder(&self, line: &str) -> Running {
        let recorder = self.start(line);
        wait_until("the recorder has started", || self.path("rprof.data").exists());
        recorder
    }
}

impl Running {
    /// Has `steps.c` take a step, and gives its answer.
    fn step(&mut self, step: &str) -> String {
        self.write_line(step);
        self.read_line()
    }
}
