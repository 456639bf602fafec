//! Lets other programs control a running rprof: `rprof control` through a socket, and Valgrind's
//! `callgrind_control` through the FIFOs of `vgdb`. Both end in one queue of [`Request`]s.

mod client;
mod message;
mod queue;
mod socket;
pub mod vgdb;

pub use client::{Connection, Error, discover};
pub use message::{Answer, Command, Identity, StackEntry, Status, ThreadStatus};
pub use queue::{Inbox, Queue, Reply, Request};
pub use socket::Socket;

/// A file that is removed when this is dropped.
struct Leftover(std::path::PathBuf);

impl Drop for Leftover {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).ok();
    }
}
