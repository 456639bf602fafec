//! What takes part in a recording beside the sampler.

use super::Session;
use crate::live::probes::Probes;
use crate::{Hooks, NoHooks};

/// Decides through its [`Hooks`] what counts and where parts end, and may have instructions probed
/// for that. Callgrind's controls are one, and [`NoHooks`] is none.
pub trait Controller: Hooks + Sized {
    /// The session connects them to the target and to its rings, and passes their hits to the hooks.
    fn probes(&mut self) -> Option<&mut Probes> {
        None
    }

    /// Whether the counts of calls may be too low.
    fn may_have_missed_calls(&self) -> bool {
        false
    }

    /// The name of a [`TimedEntry::function`](crate::TimedEntry::function).
    fn timed_function(&self, _function: usize) -> &str {
        ""
    }

    /// Runs once the target has its events, and the hooks know the code that it has.
    fn on_start(_session: &mut Session<Self>) {}

    /// Runs at each wakeup. It has to call [`Session::drain`], and may act before and after.
    fn on_wakeup(session: &mut Session<Self>) {
        session.drain();
    }
}

impl Controller for NoHooks {}
