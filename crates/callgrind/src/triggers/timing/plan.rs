//! Which ends of timed calls a process gets probes for, and in what order.

use std::cmp::Reverse;

use rprof_address::RuntimeAddress;
use rprof_sampler::live::probes::{Probe, REGISTERS};
use rprof_sampler::{CallSiteKind, Regions};

use super::{CallSite, Function, MOST_RETURNS, Timing, within};
use crate::triggers::probe_group::{ProbeGroup, Purpose};

/// For one process. Root has a uprobe for each that finds no register.
const MOST_PROBED_SITES: usize = 64;

fn group(purpose: Purpose, addresses: impl IntoIterator<Item = RuntimeAddress>) -> ProbeGroup {
    // The end of a call that is only timed can wait to be read.
    let probe = |address| Probe { address, needs_stack: false, wakes: false, holds: false };
    let probes = addresses.into_iter().map(probe).collect();
    ProbeGroup { name: String::new(), purpose, only_ends_parts: false, is_decoded: true, probes }
}

impl Timing {
    /// `entries` is how many probes come before all of these.
    pub fn groups(&self, pid: u32, regions: &Regions, entries: usize) -> Vec<ProbeGroup> {
        let usage = self.usage.get(&pid);
        let is_kept = |&address: &RuntimeAddress| !usage.is_some_and(|it| it.is_withdrawn(address));
        let has_hot_exits = usage.is_some_and(|it| it.has_hot_exits());
        let exits = self.exits(regions);
        let mut sites = self.ranked_sites(regions);
        sites.retain(|(address, site, _)| {
            is_kept(address) && (site.kind == CallSiteKind::Sole || !has_hot_exits)
        });
        sites.truncate(MOST_PROBED_SITES);

        // Probes at all the return addresses in use see every call, which `ret`s may not.
        let used = Vec::from_iter(sites.iter().filter(|(_, site, _)| site.calls > 0));
        let has_shared = used.iter().any(|(_, site, _)| site.kind != CallSiteKind::Sole);
        let do_all_fit =
            entries + used.len() + if has_shared { exits.len() } else { 0 } <= REGISTERS;
        let (mut groups, mut exits_purpose) = (Vec::new(), None);
        for (index, function) in self.functions.iter().enumerate() {
            let own = Vec::from_iter(self.returns(regions, index, |it| &it.returns));
            let tail = Vec::from_iter(self.returns(regions, index, |it| &it.tail_returns));
            let do_returns_suffice =
                !function.has_unknown_returns && own.len() + tail.len() <= MOST_RETURNS;
            let purpose =
                if function.jumps_away { Purpose::TimedSomeReturns } else { Purpose::TimedReturns };
            groups.push(group(purpose, own));
            let tail = group(Purpose::TimedCalleeReturns, tail.into_iter().filter(is_kept));
            if !tail.probes.is_empty() && function.may_be_called_indirectly {
                exits_purpose = exits_purpose.or(Some(Purpose::TimedSpareSite));
            }
            groups.push(tail);
            for &(address, site, _) in sites.iter().filter(|it| it.2 == index) {
                let purpose = site_purpose(function, site, do_returns_suffice, do_all_fit);
                if site.kind != CallSiteKind::Sole {
                    exits_purpose =
                        Some(exits_purpose.map_or(purpose, |it: Purpose| it.min(purpose)));
                }
                groups
                    .push(ProbeGroup { is_decoded: site.is_decoded, ..group(purpose, [address]) });
            }
        }
        let exits = exits_purpose.filter(|_| !has_hot_exits).map(|purpose| group(purpose, exits));
        groups.splice(..0, exits);
        groups
    }

    /// Each return address with its site and its function, the busiest first.
    fn ranked_sites(&self, regions: &Regions) -> Vec<(RuntimeAddress, &CallSite, usize)> {
        let mut sites = Vec::new();
        for (region, _) in self.mapped(regions) {
            for (&((library, address), function), site) in &self.call_sites {
                if library == region.library.0 && self.functions[function].needs_call_sites() {
                    sites.extend(within(region, address).map(|address| (address, site, function)));
                }
            }
        }
        // Sites that are about as busy keep their order, so that no probe is moved again and again.
        sites.sort_by_key(|&(address, site, _)| (Reverse(site.calls.checked_ilog2()), address));
        sites
    }
}

fn site_purpose(
    function: &Function,
    site: &CallSite,
    do_returns_suffice: bool,
    do_all_fit: bool,
) -> Purpose {
    match site.calls {
        _ if do_returns_suffice && function.jumps_away => Purpose::TimedSpareSite,
        0 => Purpose::TimedUnusedSite,
        _ if do_all_fit => Purpose::TimedOnlySite,
        _ => Purpose::TimedSite,
    }
}
