//! Which ends of timed calls a process gets probes for, and in what order.

use std::cmp::Reverse;

use rprof_address::RuntimeAddress;
use rprof_sampler::live::probes::{Probe, REGISTERS};
use rprof_sampler::{CallSiteKind, Regions};

use super::{CallSite, MOST_RETURNS, Timing, place, within};
use crate::triggers::probe_group::{ProbeGroup, Purpose};

/// For one process. Root has a uprobe for each that finds no register.
const MOST_PROBED_SITES: usize = 64;

/// After this many calls from each site, a second hit in each call matters more than a new site's first.
const MANY_CALLS: u64 = 64;

#[derive(Clone, Copy)]
struct MappedSite<'t> {
    address: RuntimeAddress,
    site: &'t CallSite,
    function: usize,
    /// Whether its probe would be of no use, or has been withdrawn.
    is_left_out: bool,
}

impl MappedSite<'_> {
    fn is_sole(&self) -> bool {
        self.site.kind == CallSiteKind::Sole
    }
}

fn group(purpose: Purpose, addresses: impl IntoIterator<Item = RuntimeAddress>) -> ProbeGroup {
    // The end of a call that is only timed can wait to be read.
    let probe = |address| Probe { address, needs_stack: false, wakes: false, holds: false };
    let probes = addresses.into_iter().map(probe).collect();
    ProbeGroup { name: String::new(), purpose, only_ends_parts: false, is_decoded: true, probes }
}

impl Timing {
    /// `entries` is how many probes come before all of these.
    pub fn groups(&self, regions: &Regions, entries: usize) -> Vec<ProbeGroup> {
        let (exits, sites) = (self.exits(regions), self.ranked_sites(regions));
        let used = || sites.iter().filter(|it| it.site.calls > 0 && !it.is_left_out);
        let for_exits = if used().all(MappedSite::is_sole) { 0 } else { exits.len() };
        let do_all_fit = entries + used().count() + for_exits <= REGISTERS;

        let (mut groups, mut need_exits) = (Vec::new(), Vec::new());
        for (index, function) in self.functions.iter().enumerate() {
            let sites = Vec::from_iter(sites.iter().filter(|it| it.function == index));
            let used = Vec::from_iter(sites.iter().filter(|it| it.site.calls > 0));
            // Probes at all the return addresses in use see every call, which `ret`s may not.
            let do_sites_suffice =
                do_all_fit && !used.is_empty() && used.iter().all(|it| !it.is_left_out);
            let are_sole = do_sites_suffice && used.iter().all(|it| it.is_sole());
            let are_busy = do_sites_suffice && used.iter().all(|it| it.site.calls >= MANY_CALLS);

            let own = Vec::from_iter(self.returns(regions, index, |it| &it.returns));
            let tail = Vec::from_iter(self.returns(regions, index, |it| &it.tail_returns));
            let is_spare = function.jumps_away
                && !function.has_unknown_returns
                && own.len() + tail.len() <= MOST_RETURNS;
            if !function.jumps_away {
                groups.push(group(Purpose::TimedReturns, own));
            } else if !(are_sole && are_busy) {
                groups.push(group(Purpose::TimedSomeReturns, own));
            }
            if !tail.is_empty() && !are_sole && !are_busy {
                let kept = tail.into_iter().filter(|&it| !self.is_withdrawn(regions, it));
                groups.push(group(Purpose::TimedCalleeReturns, kept));
                need_exits
                    .extend(function.may_be_called_indirectly.then_some(Purpose::TimedSpareSite));
            }
            for mapped in sites.iter().filter(|it| !it.is_left_out) {
                let purpose = match mapped.site.calls {
                    _ if is_spare && !are_sole && !are_busy => Purpose::TimedSpareSite,
                    0 => Purpose::TimedUnusedSite,
                    _ if do_all_fit => Purpose::TimedOnlySite,
                    _ => Purpose::TimedSite,
                };
                need_exits.extend((!mapped.is_sole()).then_some(purpose));
                let is_decoded = mapped.site.is_decoded;
                groups.push(ProbeGroup { is_decoded, ..group(purpose, [mapped.address]) });
            }
        }
        let first_need = need_exits.into_iter().min().filter(|_| !self.usage.has_hot_exits());
        groups.splice(..0, first_need.map(|purpose| group(purpose, exits)));
        groups
    }

    fn is_withdrawn(&self, regions: &Regions, address: RuntimeAddress) -> bool {
        place(regions, address).is_some_and(|it| self.usage.is_withdrawn(it))
    }

    /// The busiest come first.
    fn ranked_sites(&self, regions: &Regions) -> Vec<MappedSite<'_>> {
        let mut sites = Vec::new();
        for (region, _) in self.mapped(regions) {
            for (&(place @ (library, address), function), site) in &self.call_sites {
                if library == region.library.0
                    && self.functions[function].needs_call_sites()
                    && let Some(address) = within(region, address)
                {
                    let lacks_exits = site.kind != CallSiteKind::Sole && self.usage.has_hot_exits();
                    let is_left_out = lacks_exits || self.usage.is_withdrawn(place);
                    sites.push(MappedSite { address, site, function, is_left_out });
                }
            }
        }
        // Sites that are about as busy keep their order, so that no probe is moved again and again.
        sites.sort_by_key(|it| (Reverse(it.site.calls.checked_ilog2()), it.address));
        sites.iter_mut().skip(MOST_PROBED_SITES).for_each(|it| it.is_left_out = true);
        sites
    }
}
