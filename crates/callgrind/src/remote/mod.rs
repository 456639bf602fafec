//! Carries out what `rprof control` and `callgrind_control` ask.

mod status;
pub mod vgdb;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;

use rprof_control::{Answer, Command, Queue, RecorderIdentity, Reply, Request, Socket, Status};
use rprof_profile::Action;
use rprof_sampler::live::{self, Diagnostic, describe};
use vgdb::Endpoint;

use crate::controller::{self, LiveSession};
use crate::dumps::{Dumps, Written};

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
        session: &mut LiveSession,
        listed_pid: u32,
        vgdb_prefix: Option<&Path>,
    ) -> Result<Remote, live::Error> {
        let queue = Queue::new().map_err(live::Error::system("wait for commands"))?;
        let (pids, command) = (session.run.pids.clone(), &session.run.command);
        let identity =
            RecorderIdentity { recorder: std::process::id(), pids, command: command.clone() };
        let folder = std::env::temp_dir();
        let mut note = |client: &str, path: &Path, error| {
            let message = format!("{client} cannot reach this run by {}: {error}", path.display());
            session.diagnostics.push(Diagnostic::notice(message));
        };
        let socket = Socket::listen(&folder, identity, queue.inbox());
        let socket = socket.map_err(|error| note("`rprof control`", &folder, error)).ok();
        let endpoint = vgdb_prefix.and_then(|prefix| {
            let socket = socket.as_ref().map(Socket::path);
            let endpoint = Endpoint::open(prefix, listed_pid, command, queue.inbox(), socket);
            endpoint.map_err(|error| note("callgrind_control", prefix, error)).ok()
        });
        Ok(Remote { endpoint, socket, stoppers: Vec::new(), queue })
    }

    pub fn serve(&mut self, session: &mut LiveSession, dumps: &Arc<Dumps>) {
        for Request { command, reply } in self.queue.take() {
            match command {
                Command::Status => tell_status(session, dumps.clone(), reply),
                Command::Dump { .. } if session.can_save() => session.save(move |saved| {
                    reply.send(wrote(
                        saved.as_ref().map(|it| vec![it.clone()]).map_err(|it| describe(it)),
                    ));
                }),
                Command::Dump { hint } => {
                    dumps.request(
                        session,
                        hint.map_or("dump".into(), |hint| format!("dump {hint}")),
                    );
                    let dumps = dumps.clone();
                    session.inspect_in_turn(move |_| {
                        reply.send(wrote(dumps.latest().expect("the dump came first")));
                    });
                }
                Command::Zero => {
                    session.end_part(Action::Zero);
                    reply.send(Answer::Done);
                }
                Command::Pause | Command::Resume => {
                    let switched = controller::set_sampling(session, command == Command::Resume);
                    reply.send(answer(switched.map_err(|error| describe(&error))));
                }
                Command::Stop => self.stoppers.push(reply),
            }
        }
    }

    pub fn is_asked_to_stop(&self) -> bool {
        !self.stoppers.is_empty()
    }

    /// For when sampling is over.
    pub fn withdraw(&mut self) {
        self.socket = None;
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.withdraw();
        }
    }

    pub fn close(self, saved: Result<(), String>) {
        let answer = answer(saved);
        self.stoppers.into_iter().for_each(|reply| reply.send(answer.clone()));
    }
}

impl AsFd for Remote {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

fn answer(outcome: Result<(), String>) -> Answer {
    outcome.map_or_else(Answer::Failed, |()| Answer::Done)
}

fn wrote(written: Written) -> Answer {
    let absolute = |path: std::path::PathBuf| std::path::absolute(&path).unwrap_or(path);
    match written {
        Ok(paths) => {
            Answer::Wrote(paths.into_iter().map(|it| absolute(it).display().to_string()).collect())
        }
        Err(cause) => Answer::Failed(cause),
    }
}

fn tell_status(session: &mut LiveSession, dumps: Arc<Dumps>, reply: Reply) {
    let (paused, milliseconds) =
        (controller::is_paused(session), session.elapsed().as_millis() as u64);
    let counts = session.counts();
    let backtraces = session.backtraces(|it, task| !it.triggers.is_left_out(task.pid));
    session.inspect(move |total| {
        let profile = total.segment();
        let names = profile.events.iter().map(|it| it.name.replace(char::is_whitespace, "_"));
        reply.send(Answer::Status(Status {
            paused,
            milliseconds,
            segment_start: profile.run.segment_start() / 1_000_000,
            samples: counts.samples,
            lost: counts.lost,
            dumps: dumps.count(),
            events: names.collect(),
            threads: status::threads(profile, &backtraces),
        }));
    });
}
