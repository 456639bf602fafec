//! Running commands without privilege, also when the tests have it.

use super::{Scratch, have, have_root, skip};

impl Scratch {
    /// The command for rprof as root and as an ordinary user, as far as the tests can be those.
    pub fn as_each_user(&self) -> Vec<(bool, String)> {
        let ordinary = self.as_ordinary_user().map(|user| (false, format!("{user} ./rprof")));
        have_root().then(|| (true, "rprof".to_owned())).into_iter().chain(ordinary).collect()
    }

    /// The words to put before a command so that an ordinary user runs it, with `./rprof` as the
    /// executable under test. `None`, and the test is skipped, if such a user may not profile.
    pub fn as_ordinary_user(&self) -> Option<&'static str> {
        let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
        if level.trim().parse::<i32>().unwrap() > 2 {
            skip("perf_event_paranoid is above 2");
            return None;
        }
        // That user may not be able to reach the build directory.
        self.run("ln \"$(command -v rprof)\" rprof || cp \"$(command -v rprof)\" rprof");
        if !nix::unistd::geteuid().is_root() {
            return Some("env");
        }
        have(&["setpriv"]).then_some("setpriv --reuid=65534 --regid=65534 --clear-groups")
    }
}
