//! The thread that demangles deeply nested C++ symbols. It has a large stack, and is left behind if
//! one of them takes too long.

use std::panic::catch_unwind;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::Duration;

use cpp_demangle::error::Error;

use super::{DEEP, Demangled, Parameters, cpp_within};

const PATIENCE: Duration = Duration::from_secs(2);
const STACK_SIZE: usize = 16 << 20;

type Outcome = Result<Option<Demangled>, Error>;

struct Worker {
    requests: Sender<(String, Parameters)>,
    outcomes: Receiver<Outcome>,
}

/// `None` if the thread could not be started, or has been given up.
pub(super) fn demangle(symbol: &str, parameters: Parameters) -> Option<Outcome> {
    static WORKER: LazyLock<Mutex<Option<Worker>>> = LazyLock::new(|| Mutex::new(start()));
    let mut worker = WORKER.lock().ok()?;
    let Worker { requests, outcomes } = worker.as_ref()?;
    requests.send((symbol.to_owned(), parameters)).ok()?;
    let outcome = outcomes.recv_timeout(PATIENCE).ok();
    if outcome.is_none() {
        log::debug!("demangling {symbol:?} takes too long, so no deep symbol is tried again");
        *worker = None;
    }
    outcome
}

fn start() -> Option<Worker> {
    let (requests, inbox) = mpsc::channel::<(String, Parameters)>();
    let (outbox, outcomes) = mpsc::channel();
    let work = move || {
        inbox.into_iter().try_for_each(|(symbol, parameters)| {
            outbox.send(catch_unwind(|| cpp_within(DEEP, &symbol, parameters)).unwrap_or(Ok(None)))
        })
    };
    let thread = thread::Builder::new().name("demangle".into()).stack_size(STACK_SIZE).spawn(work);
    thread.inspect_err(|error| log::debug!("cannot start a thread to demangle: {error}")).ok()?;
    Some(Worker { requests, outcomes })
}
