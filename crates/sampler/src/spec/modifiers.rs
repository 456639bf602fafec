//! The letters after an event's colon.

use perf_event_open_sys::bindings::perf_event_attr;

const LETTERS: &str = "ukhpPGHIDeWS";
const MOST_PRECISE: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Modifiers(String);

impl Modifiers {
    pub(super) fn parse(letters: &str) -> Result<Modifiers, String> {
        if let Some(letter) = letters.chars().find(|&letter| !LETTERS.contains(letter)) {
            return Err(format!("{letter:?} is no modifier; those are the letters of {LETTERS}"));
        }
        if letters.matches('p').count() > MOST_PRECISE {
            return Err("the highest precision is ppp".to_owned());
        }
        Ok(Modifiers(letters.to_owned()))
    }

    /// Whether they say in which of user code, the kernel and the hypervisor to count.
    pub fn choose_levels(&self) -> bool {
        self.0.contains(['u', 'k', 'h'])
    }

    pub fn are_none(&self) -> bool {
        self.0.is_empty()
    }

    pub fn choose_guests(&self) -> bool {
        self.0.contains(['G', 'H'])
    }

    /// Whether any precision will do, and the highest is best.
    pub fn want_best_precision(&self) -> bool {
        self.0.contains('P')
    }

    /// Whether a group that does not fit the PMU may be taken apart.
    pub fn are_weak(&self) -> bool {
        self.0.contains('W')
    }

    /// Whether both count the same part of a program's time, so that a ratio has a meaning.
    pub fn cover_the_same(&self, other: &Modifiers) -> bool {
        "ukhGHI".chars().all(|letter| self.0.contains(letter) == other.0.contains(letter))
    }

    pub(super) fn apply(&self, attr: &mut perf_event_attr) {
        let has = |letter| u64::from(self.0.contains(letter));
        if self.choose_levels() {
            attr.set_exclude_user(1 - has('u'));
            attr.set_exclude_kernel(1 - has('k'));
            attr.set_exclude_hv(1 - has('h'));
        }
        attr.set_exclude_guest(1 - has('G'));
        attr.set_exclude_host(has('G') & (1 - has('H')));
        attr.set_exclude_idle(has('I'));
        attr.set_pinned(has('D'));
        attr.set_exclusive(has('e'));
        let asked = self.0.matches('p').count();
        attr.set_precise_ip(if self.want_best_precision() { MOST_PRECISE } else { asked } as u64);
    }
}
