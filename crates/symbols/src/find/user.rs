//! Reads files as a target's user. FUSE without `allow_other` and NFS with `root_squash` turn even
//! root away.

#![allow(unsafe_code)]

use std::path::Path;
use std::thread;

#[derive(Debug, PartialEq)]
pub(super) struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl User {
    /// The owner of the FUSE mount that has `path`, for when no process is left to ask.
    pub fn of_mount(path: &Path) -> Option<User> {
        let mounts = std::fs::read("/proc/self/mounts").ok()?;
        Self::in_mounts(&String::from_utf8_lossy(&mounts), path)
    }

    fn in_mounts(mounts: &str, path: &Path) -> Option<User> {
        mounts.lines().rev().find_map(|line| {
            let [_, point, _, options, ..] = Vec::from_iter(line.split(' '))[..] else {
                return None;
            };
            let id = |key| options.split(',').find_map(|it| it.strip_prefix(key)?.parse().ok());
            let user = User { uid: id("user_id=")?, gid: id("group_id=")?, groups: Vec::new() };
            path.starts_with(point.replace("\\040", " ")).then_some(user)
        })
    }

    /// Runs `work` on a thread that is this user. `None` if we may not have one.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Option<T> {
        thread::scope(|scope| {
            let work = || self.assume().then(work);
            let thread = thread::Builder::new().spawn_scoped(scope, work).ok()?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// FUSE compares the real, effective and saved ids, so `setfsuid` would not do.
    fn assume(&self) -> bool {
        let User { uid, gid, ref groups } = *self;
        // Capabilities that are permitted but not effective keep the user from tracing the thread.
        nix::sys::prctl::set_keepcaps(true).is_ok()
            // SAFETY: `groups` has that many ids, and the rest are numbers. Unlike libc's
            // wrappers, the system calls change only this thread.
            && unsafe {
                libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) == 0
                    && libc::syscall(libc::SYS_setresgid, gid, gid, gid) == 0
                    && libc::syscall(libc::SYS_setresuid, uid, uid, uid) == 0
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fuse_mount_names_its_owner() {
        let mounts =
            "/dev/vda / ext4 rw 0 0\napp /tmp/my\\040app fuse.app ro,user_id=7,group_id=8 0 0";
        let owner = |path: &str| User::in_mounts(mounts, path.as_ref());
        assert_eq!(owner("/tmp/my app/bin/x"), Some(User { uid: 7, gid: 8, groups: Vec::new() }));
        assert_eq!(owner("/tmp/my apple"), None);
    }
}
