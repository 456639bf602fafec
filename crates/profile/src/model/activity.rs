//! How many of the target's threads ran, over time.

/// A stretch of elapsed time. All figures are nanoseconds. A state that lasts for long has a
/// stretch of its own, so the parts of a stretch can be taken as evenly mixed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// Since the recording began.
    pub start: u64,
    pub duration: u64,
    /// The part in which every thread was blocked.
    pub blocked: u64,
    /// The part in which no thread ran, though one had been put off its CPU or was new.
    pub runnable: u64,
    /// The running time of all threads together.
    pub running: u64,
}

impl Activity {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.duration)
    }
}
