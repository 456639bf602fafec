//! The socket on which a recording listens for `rprof control`.

use std::fs::{self, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;

use crate::message::{receive, send};
use crate::{Answer, Inbox, RecorderIdentity, RemoveOnDrop};

pub(crate) const PREFIX: &str = "rprof-control-";

/// How long one side waits for what the other should send at once.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

const LONGEST_COMMAND: u64 = 1 << 16;

/// Clients beyond this many wait in the kernel's queue.
const MOST_CLIENTS: usize = 32;

/// Dropping it removes the socket.
pub struct Socket(RemoveOnDrop);

impl Socket {
    pub fn listen(
        directory: &Path,
        identity: RecorderIdentity,
        inbox: Inbox,
    ) -> io::Result<Socket> {
        // Nobody can plant a file under a name that they cannot guess.
        let (target, secret) =
            (identity.pids.first().unwrap_or(&0), RandomState::new().hash_one(0));
        let name = format!("{PREFIX}{}-{target}-{secret:016x}", identity.recorder);
        let listener = by_short_path(directory, &name, |path| UnixListener::bind(path))?;
        let socket = Socket(RemoveOnDrop(directory.join(name)));
        fs::set_permissions(socket.path(), Permissions::from_mode(0o600))?;
        thread::Builder::new()
            .name("control".into())
            .spawn(|| accept(listener, identity, inbox))?;
        Ok(socket)
    }

    pub fn path(&self) -> &Path {
        &self.0.0
    }
}

/// The path of a socket may have only 107 bytes, and that of a temporary directory often has more.
pub(crate) fn by_short_path<T>(
    directory: &Path,
    name: &str,
    open: impl FnOnce(&str) -> io::Result<T>,
) -> io::Result<T> {
    let directory =
        File::options().read(true).custom_flags(OFlag::O_PATH.bits()).open(directory)?;
    open(&format!("/proc/self/fd/{}/{name}", directory.as_raw_fd()))
}

/// The user at the other end, as the kernel vouches.
pub(crate) fn peer(stream: &UnixStream) -> io::Result<u32> {
    Ok(getsockopt(stream, sockopt::PeerCredentials)?.uid())
}

fn accept(listener: UnixListener, identity: RecorderIdentity, inbox: Inbox) {
    let shared = Arc::new((identity, inbox));
    loop {
        let has_room = Arc::strong_count(&shared) <= MOST_CLIENTS;
        let Some(Ok((stream, _))) = has_room.then(|| listener.accept()) else {
            thread::sleep(Duration::from_millis(50));
            continue;
        };
        if peer(&stream).is_ok_and(|user| user == 0 || user == geteuid().as_raw()) {
            let shared = shared.clone();
            thread::Builder::new().spawn(move || serve(&stream, &shared.0, &shared.1)).ok();
        }
    }
}

fn serve(stream: &UnixStream, identity: &RecorderIdentity, inbox: &Inbox) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    send(stream, identity)?;
    match receive(BufReader::new(stream), LONGEST_COMMAND) {
        Ok(command) => inbox.ask(command, |answer| send(stream, &answer)),
        Err(error) => send(stream, &Answer::Failed(format!("that is no command: {error}"))),
    }
}
