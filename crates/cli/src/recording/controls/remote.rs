//! Carries out what `rprof control` and `callgrind_control` ask.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rprof_control::vgdb::Endpoint;
use rprof_control::{Answer, Command, Identity, Queue, Reply, Request, Socket, Status};
use rprof_profile::{Action, Scope};
use rprof_sampler::live::Session;
use rprof_text::plain;

use super::{Dumps, status};
use crate::messages::StatusLine;

pub struct Remote {
    endpoint: Option<Endpoint>,
    socket: Option<Socket>,
    /// For those who asked to stop. They hear when the recording is saved.
    stoppers: Vec<Reply>,
    queue: Queue,
}

impl Remote {
    /// A recording that cannot be controlled is still worth making.
    pub fn open(
        session: &Session,
        listed_pid: u32,
        vgdb_prefix: Option<&Path>,
        line: &mut StatusLine,
    ) -> Result<Remote> {
        let queue = Queue::new().context("cannot wait for commands")?;
        let (pids, command) = (session.run.pids.clone(), &session.run.command);
        let identity = Identity { recorder: std::process::id(), pids, command: command.clone() };
        let folder = std::env::temp_dir();
        let mut lament = |client: &str, place: &Path, error| {
            let place = place.to_string_lossy();
            line.say(format_args!("{client} cannot reach this run by {}: {error}", plain(&place)));
        };
        let socket = Socket::listen(&folder, identity, queue.inbox());
        let socket = socket.map_err(|error| lament("`rprof control`", &folder, error)).ok();
        let endpoint = vgdb_prefix.and_then(|prefix| {
            let socket = socket.as_ref().map(Socket::path);
            let endpoint = Endpoint::open(prefix, listed_pid, command, queue.inbox(), socket);
            endpoint.map_err(|error| lament("callgrind_control", prefix, error)).ok()
        });
        Ok(Remote { endpoint, socket, stoppers: Vec::new(), queue })
    }

    /// Returns whether somebody has asked to stop.
    pub fn serve(&mut self, session: &mut Session, dumps: &Arc<Dumps>) -> bool {
        for Request { command, reply } in self.queue.take() {
            match command {
                Command::Status => tell_status(session, dumps.clone(), reply),
                Command::Dump { hint } => {
                    dump(session, dumps, hint.map_or("dump".into(), |hint| format!("dump {hint}")));
                    let dumps = dumps.clone();
                    session.inspect_in_turn(move |_| reply.send(latest_dump(&dumps)));
                }
                Command::Zero => {
                    session.end_part(Action::Zero);
                    reply.send(Answer::Done);
                }
                Command::Pause | Command::Resume => {
                    let switched = session.set_sampling(command == Command::Resume);
                    reply.send(answer(switched.map_err(anyhow::Error::from).as_ref()));
                }
                Command::Stop => self.stoppers.push(reply),
            }
        }
        !self.stoppers.is_empty()
    }

    /// For when sampling is over.
    pub fn withdraw(&mut self) {
        self.socket = None;
        self.endpoint.iter_mut().for_each(Endpoint::withdraw);
    }

    pub fn close<T>(self, saved: Result<T, &anyhow::Error>) {
        let answer = answer(saved);
        self.stoppers.into_iter().for_each(|reply| reply.send(answer.clone()));
    }
}

impl AsFd for Remote {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

pub fn dump(session: &mut Session, dumps: &Arc<Dumps>, trigger: String) {
    if dumps.files.is_cumulative {
        let dumps = dumps.clone();
        session.inspect(move |profile, _| dumps.dump(profile, Scope::All, Some(&trigger)));
    } else {
        session.end_part(Action::Dump { trigger });
    }
}

fn answer<T>(result: Result<T, &anyhow::Error>) -> Answer {
    result.map_or_else(|error| Answer::Failed(format!("{error:#}")), |_| Answer::Done)
}

fn latest_dump(dumps: &Dumps) -> Answer {
    let absolute = |path: std::path::PathBuf| std::path::absolute(&path).unwrap_or(path);
    match dumps.latest().expect("the dump came first").written {
        Ok(paths) => {
            Answer::Wrote(paths.into_iter().map(|it| absolute(it).display().to_string()).collect())
        }
        Err(cause) => Answer::Failed(cause),
    }
}

fn tell_status(session: &mut Session, dumps: Arc<Dumps>, reply: Reply) {
    let (paused, milliseconds) = (session.is_paused(), session.elapsed().as_millis() as u64);
    let counts = session.counts();
    session.inspect(move |profile, latest| {
        let names = profile.events.iter().map(|it| it.name.replace(char::is_whitespace, "_"));
        reply.send(Answer::Status(Status {
            paused,
            milliseconds,
            samples: counts.samples,
            lost: counts.lost,
            dumps: dumps.count(),
            events: names.collect(),
            threads: status::threads(profile, latest),
        }));
    });
}
