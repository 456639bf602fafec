//! The events that take [`stackless`](super::super::stackless) samples, each in the group of the one
//! that it stands in for.

use nix::sys::resource::{Resource, getrlimit};

use super::{EventInfo, Events};
use crate::live::events::attrs;
use crate::live::rings::Rings;
use crate::sys::{Counter, EventTarget};

/// A sibling that is only kept for its inherited copies has this period, so its timer is never the next.
const IDLE_PERIOD: u64 = 1 << 40;

/// Siblings are opened while the other events have at most this part of the descriptors, which leaves
/// room for two generations of both.
const DESCRIPTOR_SHARE: u64 = 3;

impl Events {
    /// For a sibling, the id of its leader.
    pub fn leader_of(&self, id: u64) -> Option<u64> {
        self.by_id.get(&id)?.leader
    }

    /// Gives a sibling to each event with a shorter mean `period`. With 0, it closes all.
    pub fn set_stackless_below(&mut self, period: u64, rings: &Rings) {
        let leaders = self.by_id.values_mut().flat_map(|it| &mut it.dithered);
        match (std::mem::replace(&mut self.stackless_below, period), period) {
            (before, now) if before == now => return,
            (_, 0) => leaders.for_each(|it| it.stackless = None),
            // The samples of those that were closed have been read by now.
            (0, _) => self.by_id.retain(|_, it| it.leader.is_none()),
            _ => {}
        }
        for id in Vec::from_iter(self.roots.values().flat_map(|it| &it.ids).copied()) {
            self.suit_sibling(id, rings);
        }
    }

    /// Has the sibling of an event follow its period, or opens one if it needs that.
    pub(super) fn suit_sibling(&mut self, id: u64, rings: &Rings) -> Option<()> {
        let info = self.by_id.get_mut(&id)?;
        let leader = info.dithered.as_mut()?;
        let period = (leader.mean < self.stackless_below).then_some(leader.periods[1]);
        if let Some(sibling) = &leader.stackless {
            return sibling.set_period(period.unwrap_or(IDLE_PERIOD)).ok();
        }
        let (period, ring) = (period?, rings.for_stackless(leader.cpu)?);
        let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
        if self.set.descriptors() as u64 > limit / DESCRIPTOR_SHARE {
            self.lacks_siblings = true;
            return None;
        }
        let variant = self.plan.events[info.event?].variants_on(leader.cpu).next()?;
        let attr = attrs::stackless_sibling_of(&variant.attr, period);
        let (thread, group) = (EventTarget::Thread(leader.tid?), leader.counter.as_ref()?);
        let (its_id, sibling) =
            Counter::open_in_group(&attr, thread, Some(leader.cpu), Some(group))
                .and_then(|it| Ok((it.write_to(ring).and(it.id())?, it)))
                .inspect_err(|errno| log::debug!("doing without a stackless event: {errno}"))
                .ok()?;
        leader.stackless = Some(sibling);
        let info = EventInfo { dithered: None, leader: Some(id), ..*info };
        self.by_id.insert(its_id, info);
        Some(())
    }
}
