//! A cgroup of the test's own.

use std::fs;
use std::path::PathBuf;

use super::{have_root, skip, wait_until};

pub struct Cgroup {
    pub folder: PathBuf,
    pub name: String,
}

impl Cgroup {
    /// In the hierarchy of `controller`. `None`, and the test is skipped, if it cannot be made.
    pub fn new(controller: &str, purpose: &str) -> Option<Cgroup> {
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        let has_it = |line: &str| line.split([' ', ',']).any(|option| option == controller);
        let own = mounts.lines().find(|line| line.contains(" cgroup ") && has_it(line));
        let mount = own.or(mounts.lines().find(|line| line.contains(" cgroup2 ")));
        let name = format!("rprof-test-{}-{purpose}", std::process::id());
        let folder = mount.map(|line| PathBuf::from(line.split(' ').nth(1).unwrap()).join(&name));
        let folder = folder.filter(|folder| have_root() && fs::create_dir(folder).is_ok());
        if folder.is_none() {
            skip("no cgroup can be made");
        }
        Some(Cgroup { folder: folder?, name })
    }

    /// A command that runs `line` in the cgroup.
    pub fn inside(&self, line: &str) -> String {
        format!("sh -c 'echo $$ >{}/cgroup.procs; {line}'", self.folder.display())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        wait_until("the cgroup is empty", || fs::remove_dir(&self.folder).is_ok());
    }
}
