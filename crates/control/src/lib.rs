//! Lets other programs control a running rprof. Their [`Request`]s come through a socket, or from
//! anything else that has an [`Inbox`], and end in one [`Queue`].

mod client;
mod message;
mod queue;
mod socket;

pub use client::{Connection, Error, discover};
pub use message::{Answer, Command, RecorderIdentity, StackEntry, Status, ThreadStatus};
pub use queue::{Inbox, Queue, Reply, Request};
pub use socket::Socket;

/// A file that is removed when this is dropped.
pub struct RemoveOnDrop(pub std::path::PathBuf);

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).ok();
    }
}
