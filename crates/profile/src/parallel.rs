//! A second thread, for the few steps that take long on a large profile.

use std::panic::resume_unwind;
use std::sync::Mutex;
use std::thread;

/// With fewer samples or rows, a thread takes longer to start than it saves.
const WORTHWHILE: usize = 200_000;

/// Runs both, at the same time if `size` is large and a thread can be had.
pub fn join<A, B: Send>(
    size: usize,
    first: impl FnOnce() -> A,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    // A thread that cannot be started would drop what it was given.
    let slot = Mutex::new(Some(second));
    let second = || slot.lock().ok().and_then(|mut it| it.take()).expect("it runs only once")();
    thread::scope(|scope| {
        let start = || {
            let thread = thread::Builder::new().spawn_scoped(scope, second);
            thread.inspect_err(|error| log::debug!("cannot start a second thread: {error}")).ok()
        };
        let thread = (size >= WORTHWHILE).then(start).flatten();
        let first = first();
        let outcome = thread.map_or_else(|| Ok(second()), |thread| thread.join());
        (first, outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_large_work_gets_a_thread() {
        let id = || thread::current().id();
        assert_eq!(join(WORTHWHILE - 1, id, id), (id(), id()));
        let (first, second) = join(WORTHWHILE, id, id);
        assert!(first == id() && second != id());
    }
}
