//! Answers Valgrind's `vgdb`, through which `callgrind_control` does all its work, and with that
//! KCachegrind and Qt Creator.

mod files;
mod monitor;
mod packet;
mod stand_in;

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;

use files::{Fifos, Names};
use nix::poll::{PollFd, PollFlags, poll};
use stand_in::StandIn;
pub use stand_in::stand_in_if_asked;

use rprof_control::{Inbox, RemoveOnDrop};

/// Dropping it removes every trace.
pub struct Endpoint {
    files: Vec<RemoveOnDrop>,
    stand_in: StandIn,
}

impl Endpoint {
    /// Has `vgdb` list a Callgrind run of `command` as `pid`. The stand-in removes the files that
    /// this makes if the recorder is killed, and `also_remove` with them.
    pub fn open(
        prefix: &Path,
        pid: u32,
        command: &[String],
        inbox: Inbox,
        also_remove: Option<&Path>,
    ) -> io::Result<Endpoint> {
        let names = Names::new(prefix);
        let (fifos, mut files) = names.create(pid)?;
        let mut stand_in = StandIn::start(pid, command)?;
        files.push(names.announce(stand_in.pid())?);
        stand_in.remove_at_death(files.iter().map(|file| &*file.0).chain(also_remove))?;
        rprof_sampler::live::own_thread("vgdb").spawn(move || serve(fifos, &inbox))?;
        Ok(Endpoint { files, stand_in })
    }

    /// Turns new clients away, and begins what dropping it would have to wait for.
    pub fn withdraw(&mut self) {
        self.files.clear();
        self.stand_in.dismiss();
    }
}

/// Clients come one at a time, since `vgdb` takes a lock.
fn serve(mut fifos: Fifos, inbox: &Inbox) -> io::Result<()> {
    loop {
        fifos.await_client()?;
        converse(&fifos, inbox).ok();
        // What a client left unread would be taken for the answer to the next.
        while (&fifos.replies).read(&mut [0; 4096]).is_ok() {}
    }
}

fn converse(fifos: &Fifos, inbox: &Inbox) -> io::Result<()> {
    let mut requests = BufReader::new(&fifos.requests);
    while let Some(body) = packet::read(&mut requests)? {
        match monitor::parse(&body) {
            Some(command) => inbox.ask(command, |answer| {
                let text = monitor::text(&answer);
                // A client that waits is silent. So this one has died, and another may be there.
                if is_ready(&fifos.requests, PollFlags::POLLIN, 0)? {
                    return Ok(());
                }
                send(&fifos.replies, &[packet::output(&text), packet::frame("OK")].concat())
            })?,
            None if body == b"QStartNoAckMode" => send(&fifos.replies, &packet::frame("OK"))?,
            // An empty packet says that the command is unknown.
            None => send(&fifos.replies, &packet::frame(""))?,
        }
    }
    Ok(())
}

/// Gives up on a client that stops reading.
fn send(mut replies: &File, text: &str) -> io::Result<()> {
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        is_ready(replies, PollFlags::POLLOUT, 10_000)?;
        rest = &rest[replies.write(rest)?..];
    }
    Ok(())
}

fn is_ready(fifo: &File, wanted: PollFlags, milliseconds: u16) -> io::Result<bool> {
    Ok(poll(&mut [PollFd::new(fifo.as_fd(), wanted)], milliseconds)? > 0)
}
