//! Containers and minimal systems leave tracefs unmounted.

use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::null;

use nix::errno::Errno;

/// The root of a mount that is in no process's tree of files, and ends with its descriptor.
pub fn mount_detached() -> nix::Result<OwnedFd> {
    const CLOEXEC: libc::c_uint = 1;
    const FSCONFIG_CMD_CREATE: libc::c_uint = 6;
    // SAFETY: the name ends with a NUL, the command takes no key and no value, and both fsopen and
    // fsmount return a new descriptor.
    unsafe {
        let context =
            super::new_descriptor(libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), CLOEXEC))?;
        let (fd, none) = (context.as_raw_fd(), null::<libc::c_char>());
        Errno::result(libc::syscall(libc::SYS_fsconfig, fd, FSCONFIG_CMD_CREATE, none, none, 0))?;
        super::new_descriptor(libc::syscall(libc::SYS_fsmount, fd, CLOEXEC, 0))
    }
}
