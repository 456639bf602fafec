//! How much of a thread's memory the BPF program copies. It adapts to what the walks needed:
//! too little cuts stacks, and too much slows the target.

use std::ops::Range;

use rprof_unwind::{End, StackFrame};

use crate::sys;

/// The deepest stack that is copied: all that a thread has by default.
pub const DEEPEST: u64 = 8 << 20;

pub const WINDOWS: usize = 4;

/// The places in [`CopyBounds::words`].
pub mod word {
    pub const TOP: usize = 0;
    pub const LIMIT: usize = 1;
    pub const HAS_SWITCHED: usize = 2;
    /// The start and end of each open window, and then zeros.
    pub const WINDOWS: usize = 3;
}

const PAGE: u64 = sys::PAGE as u64;
const FIRST_LIMIT: u64 = 2 << 20;

/// A window that this many samples in a row had no use for is closed.
const MOST_IDLE: u32 = 1000;

/// Parts of a stack closer than this are taken to be one.
const NEAR: u64 = 32 << 10;

/// A part of another stack: the one that a signal handler, a call from Go to C or a stack
/// extension was entered from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Window {
    pages: Range<u64>,
    idle: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyBounds {
    /// Where the thread's stack ends, or 0 if that is not known.
    top: u64,
    /// How far above the stack pointer to go.
    limit: u64,
    /// Whether the thread has been seen to leave its stack for another.
    has_switched: bool,
    windows: [Window; WINDOWS],
}

impl Default for CopyBounds {
    fn default() -> Self {
        Self { top: 0, limit: FIRST_LIMIT, has_switched: false, windows: Default::default() }
    }
}

impl CopyBounds {
    pub const WORDS: usize = word::WINDOWS + 2 * WINDOWS;

    /// As the program reads it.
    pub fn words(&self) -> [u64; Self::WORDS] {
        let open = self.windows.iter().filter(|it| !it.pages.is_empty());
        let windows = open.flat_map(|it| [it.pages.start, it.pages.end]);
        let mut words = [self.top, self.limit, self.has_switched.into()].into_iter().chain(windows);
        std::array::from_fn(|_| words.next().unwrap_or_default())
    }

    /// Where the copy of the stack at `sp` ends, not counting windows.
    pub fn own_end(&self, sp: u64, pages: impl DoubleEndedIterator<Item = u64>) -> u64 {
        let in_window = |page| self.windows.iter().any(|it| it.pages.contains(&page));
        let mut own = pages.filter(|&page| page.wrapping_sub(sp) < self.limit && !in_window(page));
        own.next_back().map_or(sp, |page| page.saturating_add(PAGE))
    }

    /// `copied_to` is the [`CopyBounds::own_end`] of a copy that was made under this very reach.
    pub fn adapt(&mut self, frames: &[StackFrame], end: End, copied_to: Option<u64>) {
        self.age_windows(frames);
        let (sp, outermost) = (frames[0].sp, frames[frames.len() - 1].sp);
        let on_own_stack = |address: u64| address.wrapping_sub(sp) < DEEPEST;
        let is_deep = on_own_stack(outermost) && outermost - sp > NEAR;
        match end {
            End::Unreadable { address } if is_deep && address.wrapping_sub(outermost) < NEAR => {
                self.limit = self.limit.max(4 * (address - sp)).clamp(FIRST_LIMIT, DEEPEST);
                self.top = if self.top <= address { 0 } else { self.top };
            }
            End::Unreadable { address } => self.open_window(address),
            _ => {
                let needed = frames.iter().rev().map(|frame| frame.sp).find(|&at| on_own_stack(at));
                let needed = needed.unwrap_or(sp);
                if copied_to.is_some_and(|copied_to| copied_to > needed.saturating_add(NEAR)) {
                    self.limit /= 4;
                }
                // A thread that runs goroutines has many tops, but its limit soon falls.
                if end == End::Outermost && needed == outermost && self.limit > NEAR {
                    self.top = outermost.saturating_add(PAGE - 1) / PAGE * PAGE;
                }
            }
        }
    }

    fn age_windows(&mut self, frames: &[StackFrame]) {
        for window in self.windows.iter_mut().filter(|window| !window.pages.is_empty()) {
            let holds = |frame: &StackFrame| window.pages.contains(&frame.sp);
            let used = !holds(&frames[0]) && frames.iter().rev().any(holds);
            window.idle = if used { 0 } else { window.idle + 1 };
            if window.idle > MOST_IDLE {
                *window = Window::default();
            }
        }
    }

    fn open_window(&mut self, address: u64) {
        self.has_switched = true;
        let page = address / PAGE * PAGE;
        let wanted = page.saturating_sub(PAGE)..page.saturating_add(2 * PAGE);
        let is_near = |pages: &Range<u64>| {
            let around = pages.start.saturating_sub(NEAR)..pages.end.saturating_add(NEAR);
            !pages.is_empty() && around.contains(&address)
        };
        if let Some(window) = self.windows.iter_mut().find(|window| is_near(&window.pages)) {
            let Range { start, end } = window.pages;
            // Growing fourfold reaches the top of a deep stack in a few tries.
            let ran_out = address.wrapping_sub(end) < PAGE;
            let more = if ran_out { (3 * (end - start)).min(DEEPEST) } else { 0 };
            let pages = start.min(wanted.start)..end.saturating_add(more).max(wanted.end);
            *window = Window { pages, idle: 0 };
        } else {
            let idlest = self.windows.iter_mut().max_by_key(|it| (it.pages.is_empty(), it.idle));
            *idlest.expect("there are windows") = Window { pages: wanted, idle: 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SP: u64 = 0x7000_0000;

    fn frames(sps: &[u64]) -> Vec<StackFrame> {
        sps.iter().map(|&sp| StackFrame { address: 0, after_call: true, sp }).collect()
    }

    #[test]
    fn a_whole_walk_shows_where_the_stack_ends() {
        let mut bounds = CopyBounds::default();
        bounds.adapt(&frames(&[SP, SP + 5000]), End::Outermost, None);
        assert_eq!(bounds.words()[..2], [SP + 8192, FIRST_LIMIT]);
    }

    #[test]
    fn the_limit_follows_the_need() {
        let mut bounds = CopyBounds::default();
        let deep = SP + FIRST_LIMIT;
        bounds.adapt(&frames(&[SP, deep - 8]), End::Unreadable { address: deep }, None);
        assert_eq!(bounds.limit, DEEPEST);
        for _ in 0..4 {
            bounds.adapt(&frames(&[SP, SP + 100]), End::NoRule, Some(SP + bounds.limit));
        }
        assert_eq!(bounds.limit, NEAR);
    }

    #[test]
    fn another_stack_gets_a_window_for_as_long_as_it_is_used() {
        let (mut bounds, other) = (CopyBounds::default(), 0x1000_0000);
        bounds.adapt(&frames(&[SP]), End::Unreadable { address: other + 8 }, None);
        let open = |bounds: &CopyBounds| bounds.windows.iter().any(|it| it.pages.contains(&other));
        for _ in 0..2 * MOST_IDLE {
            bounds.adapt(&frames(&[SP, other + 16]), End::Outermost, None);
        }
        assert!(open(&bounds));
        for _ in 0..=MOST_IDLE {
            bounds.adapt(&frames(&[SP]), End::Outermost, None);
        }
        assert!(!open(&bounds));
    }
}
