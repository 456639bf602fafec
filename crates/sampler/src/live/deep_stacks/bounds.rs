//! How much of a thread's memory the BPF program copies. It adapts to what the walks needed:
//! too little cuts stacks, and too much slows the target.

use std::ops::Range;

use rprof_unwind::{End, StackFrame};

use rprof_address::PAGE;

/// The deepest stack that is copied: all that a thread has by default.
pub const DEEPEST: u64 = 8 << 20;

/// A stack that needs more than this, beyond the kernel's copy, is left to a watch if it has one.
pub const LARGEST_CHEAP_COPY: u64 = 320 << 10;

/// What the time of one sample pays for, with cold caches.
const SUSTAINABLE_COPY: u64 = 128 << 10;

/// A new thread may be deep from its first sample. Most copies end far sooner, at a missing page.
const FIRST_LIMIT: u64 = 1 << 20;

/// A frame that is larger than the kernel's copy is mostly a buffer, which no walk reads.
const LARGE_FRAME: u64 = 72 << 10;

/// After this many cuts in what was skipped, nothing is skipped any more.
const MOST_WRONG_SKIPS: u32 = 8;

pub const WINDOWS: usize = 4;

/// The places in [`CopyBounds::words`].
pub mod word {
    pub const TOP: usize = 0;
    pub const LIMIT: usize = 1;
    pub const SLOT: usize = 2;
    pub const HAS_SWITCHED: usize = 3;
    /// The start and end of the pages to skip.
    pub const SKIP: usize = 4;
    /// The start and end of each open window, and then zeros.
    pub const WINDOWS: usize = 6;
}

/// A limit that is far too high for this many samples in a row is lowered.
const MOST_SHALLOW: u32 = 200;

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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CopyBounds {
    /// Where the thread's stack ends, or 0 if that is not known.
    top: u64,
    /// The top of the latest whole stacks, and how many in a row had it.
    candidate: (u64, u32),
    /// How many it takes. A thread that runs goroutines or fibers has many tops.
    distrust: u32,
    /// How far above the stack pointer to go where `top` does not apply.
    limit: Option<u64>,
    /// How many samples in a row needed far less.
    shallow: u32,
    /// The inside of a large frame under `top`. rustc has one of 540 KiB in most of its stacks.
    skip: Range<u64>,
    wrong_skips: u32,
    /// For how many more samples the thread is expected to leave its stack for another.
    switching: u32,
    windows: [Window; WINDOWS],
}

impl CopyBounds {
    pub const WORDS: usize = word::WINDOWS + 2 * WINDOWS;

    /// As the program reads it. Nothing above a watched `slot` is needed.
    pub fn words(&self, slot: Option<u64>) -> [u64; Self::WORDS] {
        let mut words = [0; Self::WORDS];
        words[word::TOP] = self.top;
        words[word::LIMIT] = self.limit.unwrap_or(FIRST_LIMIT);
        words[word::SLOT] = slot.unwrap_or(0);
        words[word::HAS_SWITCHED] = (self.switching > 0).into();
        let open = self.windows.iter().map(|it| &it.pages).filter(|pages| !pages.is_empty());
        let pairs = words[word::SKIP..].as_chunks_mut().0;
        for (pair, pages) in pairs.iter_mut().zip([&self.skip].into_iter().chain(open)) {
            *pair = [pages.start, pages.end];
        }
        words
    }

    /// `wanted` is the address at which the walk was truncated.
    pub fn adapt(&mut self, frames: &[StackFrame], end: End, wanted: Option<u64>) {
        let (sp, outermost) = (frames[0].sp, frames[frames.len() - 1].sp);
        let needed = || frames.iter().map(|frame| frame.sp).chain(wanted);
        let steps = || needed().zip(needed().skip(1));
        let ascends = steps().all(|(inner, outer)| outer.wrapping_sub(inner) < DEEPEST);
        if end == End::Outermost && ascends {
            self.note_top(outermost);
        }
        let mut is_under_top = self.top.wrapping_sub(sp) < DEEPEST;
        if is_under_top && (!ascends || wanted.is_some_and(|wanted| wanted >= self.top)) {
            self.doubt_top();
            is_under_top = false;
        }
        self.switching = self.switching.saturating_sub(1);
        if is_under_top {
            self.age_windows(&[]);
            self.age_limit(0);
            let frame = steps().max_by_key(|(inner, outer)| outer - inner);
            return self.adapt_skip(sp, frame.unwrap_or_default(), wanted);
        }
        self.age_windows(frames);
        let switch = steps().find(|(inner, outer)| outer.wrapping_sub(*inner) > LARGE_FRAME);
        if switch.is_some() {
            self.switching = MOST_IDLE;
        }
        let depth = switch.map_or(outermost, |(inner, _)| inner) - sp;
        match wanted {
            Some(wanted) if switch.is_none() => {
                self.limit = Some(self.limit.unwrap_or(FIRST_LIMIT).max(4 * (wanted - sp)));
                self.shallow = 0;
            }
            Some(wanted) => self.open_window(wanted),
            None => self.age_limit(depth),
        }
    }

    /// Takes the bounds of the walk's largest frame.
    fn adapt_skip(&mut self, sp: u64, (inner, outer): (u64, u64), wanted: Option<u64>) {
        let applies = sp < self.skip.start;
        let to_beat = if applies { 2 * (self.skip.end - self.skip.start) } else { LARGE_FRAME };
        if applies && wanted.is_some_and(|wanted| self.skip.contains(&wanted)) {
            self.wrong_skips += 1;
            self.skip = 0..0;
        } else if outer - inner > to_beat && self.wrong_skips < MOST_WRONG_SKIPS {
            self.skip = (inner / PAGE + 1) * PAGE..(outer / PAGE - 1) * PAGE;
        }
    }

    fn note_top(&mut self, outermost: u64) {
        let top = outermost.saturating_add(PAGE - 1) / PAGE * PAGE;
        let (candidate, count) = self.candidate;
        if top.abs_diff(candidate) <= PAGE {
            self.candidate = (top.max(candidate), count.saturating_add(1));
        } else {
            self.doubt_top();
            self.candidate = (top, 1);
        }
        if self.candidate.1 > self.distrust {
            self.top = self.candidate.0;
        }
    }

    fn doubt_top(&mut self) {
        if self.top != 0 {
            self.distrust = self.distrust.max(2).saturating_mul(4);
        }
        (self.top, self.candidate.1, self.skip) = (0, 0, 0..0);
    }

    fn age_limit(&mut self, depth: u64) {
        let limit = self.limit.get_or_insert(0);
        if *limit == 0 {
            return;
        }
        *limit = depth.next_power_of_two().max(*limit);
        self.shallow = if depth > (*limit / 4).max(NEAR) { 0 } else { self.shallow + 1 };
        if self.shallow > MOST_SHALLOW {
            *limit = if *limit > 8 * NEAR { *limit / 4 } else { 0 };
            self.shallow = 0;
        }
    }

    fn age_windows(&mut self, frames: &[StackFrame]) {
        for window in self.windows.iter_mut().filter(|window| !window.pages.is_empty()) {
            let holds = |frame: &StackFrame| window.pages.contains(&frame.sp);
            let used = !frames.first().is_some_and(holds) && frames.iter().rev().any(holds);
            window.idle = if used { 0 } else { window.idle + 1 };
            if window.idle > MOST_IDLE {
                *window = Window::default();
            }
        }
    }

    fn open_window(&mut self, address: u64) {
        self.switching = MOST_IDLE;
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

/// By how many bytes the copy of a stack like this is longer than one sample pays for, or shorter.
pub fn excess(frames: &[StackFrame], kernel_copy: u32) -> i64 {
    let sizes = frames.windows(2).map(|pair| pair[1].sp.wrapping_sub(pair[0].sp));
    let needed: u64 = sizes.filter(|&size| size <= LARGE_FRAME).sum();
    needed as i64 - SUSTAINABLE_COPY as i64 - i64::from(kernel_copy)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SP: u64 = 0x7000_0000;

    fn frames(sps: impl IntoIterator<Item = u64>) -> Vec<StackFrame> {
        sps.into_iter().map(|sp| StackFrame { address: 0, after_call: true, sp }).collect()
    }

    impl CopyBounds {
        fn whole(&mut self, sps: impl IntoIterator<Item = u64>) {
            self.adapt(&frames(sps), End::Outermost, None);
        }

        fn truncated(&mut self, sps: impl IntoIterator<Item = u64>, address: u64) {
            self.adapt(&frames(sps), End::Unreadable { address }, Some(address));
        }
    }

    #[test]
    fn a_whole_walk_shows_where_the_stack_ends() {
        let mut bounds = CopyBounds::default();
        assert_eq!(bounds.words(None)[..2], [0, FIRST_LIMIT]);
        bounds.whole([SP, SP + 5000]);
        assert_eq!(bounds.words(None)[..2], [SP + 8192, 0]);
    }

    #[test]
    fn a_thread_with_many_stacks_has_no_top() {
        let mut bounds = CopyBounds::default();
        let mut with_top = 0;
        for sample in 0..10_000 {
            bounds.whole([SP + sample / 10 % 7 * NEAR]);
            with_top += u32::from(bounds.top != 0);
        }
        assert!(with_top < 20, "{with_top}");
    }

    #[test]
    fn the_limit_follows_the_need() {
        let mut bounds = CopyBounds::default();
        bounds.truncated((SP..SP + (1 << 20)).step_by(1000), SP + (1 << 20));
        assert_eq!(bounds.limit, Some(4 << 20));
        for _ in 0..4 * MOST_SHALLOW {
            bounds.adapt(&frames([SP]), End::NoRule, None);
        }
        assert_eq!(bounds.limit, Some(0));
    }

    #[test]
    fn a_large_frame_is_skipped_until_other_frames_take_its_place() {
        let mut bounds = CopyBounds::default();
        bounds.whole([SP, SP + 8, SP + 100 * PAGE]);
        assert_eq!(bounds.skip, SP + PAGE..SP + 99 * PAGE);
        bounds.whole((50..=100).map(|page| SP + page * PAGE));
        assert_eq!(bounds.skip, SP + PAGE..SP + 99 * PAGE);
        bounds.truncated([SP], SP + 2 * PAGE);
        assert_eq!((bounds.top, bounds.skip), (SP + 100 * PAGE, 0..0));
    }

    #[test]
    fn another_stack_gets_a_window_for_as_long_as_it_is_used() {
        let (mut bounds, other) = (CopyBounds::default(), 0x1000_0000);
        bounds.truncated([SP], other + 8);
        let open = |bounds: &CopyBounds| bounds.windows.iter().any(|it| it.pages.contains(&other));
        for _ in 0..2 * MOST_IDLE {
            bounds.whole([SP, other + 16]);
        }
        assert!(open(&bounds));
        for _ in 0..=MOST_IDLE {
            bounds.whole([SP]);
        }
        assert!(!open(&bounds));
    }
}
