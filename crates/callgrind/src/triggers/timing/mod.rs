//! Tells the recorder's timer what each hit means for the calls of `--time-calls`, and learns from
//! the hits which other instructions to probe.
//!
//! A function's own `ret` always ends its call. Where a call can end elsewhere, its return address is
//! probed, or the `ret`s of the functions that it jumps to. An exception or a `longjmp` lets other code
//! come to those with the same stack pointer, unless the caller's instructions rule that out. Then
//! they count only while those non-local exits are probed too.

mod plan;
#[cfg(test)]
mod tests;
mod usage;

use std::collections::BTreeSet;

use rprof_address::{LinkAddress, RuntimeAddress};
use rprof_sampler::{
    CallSiteKind, Callchain, Hit, Region, Regions, TimedEntry, TimedHit, TimedInstruction,
};
use rprof_symbols::Binary;
use rprof_symbols::sites::{BEGIN_CATCH, FunctionSites, NonLocalExits};
use rprof_symbols::{CallSiteReader, Callee};
use rprof_unwind::Image;
use rustc_hash::{FxHashMap, FxHashSet};
use usage::Usage;

use super::scan::SiteScan;
use crate::rules::{Role, Rules};

/// A function with more `ret`s than this may find no debug registers for them.
const MOST_RETURNS: usize = 2;

/// Whether a function's calls are worth looking for before any is made.
pub fn may_need_call_sites(sites: &FunctionSites) -> bool {
    sites.jumps_away || sites.returns.len() > MOST_RETURNS
}

/// Generated code can have ever more call sites.
const MOST_CALL_SITES: usize = 4096;

/// An instruction of a library, which is known by its index.
type Place = (usize, LinkAddress);

/// Since when a process has had a probe at an address.
pub type ProbedSince<'a> = &'a dyn Fn(RuntimeAddress) -> Option<u64>;

/// The timed functions of one name, in whichever library.
#[derive(Default)]
struct Function {
    name: String,
    jumps_away: bool,
    has_unknown_returns: bool,
    may_be_called_indirectly: bool,
    /// Whether some call may pass no probed `ret` of its own.
    may_lack_returns: bool,
    has_seen_return: bool,
}

impl Function {
    fn needs_call_sites(&self) -> bool {
        self.jumps_away || self.may_lack_returns && !self.has_seen_return
    }
}

#[derive(Default)]
struct Library {
    /// Those that are timed, each with the index of its [`Function`].
    functions: Vec<(usize, FunctionSites)>,
    instructions: FxHashMap<LinkAddress, TimedInstruction>,
    exits: NonLocalExits,
    /// Whether its frames may be outside of a timed call, and so be where an exit lands.
    may_be_caller: bool,
    is_go: bool,
    reader: CallSiteReader,
}

struct CallSite {
    kind: CallSiteKind,
    /// Whether its return address is known to begin an instruction.
    is_decoded: bool,
    calls: u64,
}

#[derive(Default)]
pub struct Timing {
    functions: Vec<Function>,
    by_name: FxHashMap<String, usize>,
    libraries: FxHashMap<usize, Library>,
    /// By return address and function. All processes learn from each, since most are short-lived.
    call_sites: FxHashMap<(Place, usize), CallSite>,
    usage: Usage,
    /// Whether every process may need other probes.
    pub is_stale: bool,
    /// Whether non-local exits have just turned out to be too many to probe.
    pub has_hot_exits: bool,
}

fn place(regions: &Regions, address: RuntimeAddress) -> Option<Place> {
    regions.at(address).map(|region| (region.library.0, region.bias.link(address)))
}

impl Timing {
    pub fn add(&mut self, region: Region, scan: &SiteScan, rules: &Rules) {
        let index = region.library.0;
        let is_timed =
            |it: &&FunctionSites| rules.roles_of(&it.patterns).contains(&Role::TimeCalls);
        if scan.exits.is_empty() && !scan.functions.iter().any(|it| is_timed(&it)) {
            return;
        }
        let library = self.libraries.entry(index).or_default();
        library.exits = scan.exits.clone();
        for &(name, address) in &library.exits.defined {
            let exit =
                if name == BEGIN_CATCH { TimedInstruction::Catch } else { TimedInstruction::Jump };
            library.instructions.insert(address, exit);
        }
        if let Some(binary) = &scan.binary {
            library.is_go = binary.named_section(".go.buildinfo").is_some();
            library.may_be_caller |= binary.entry_point().is_some();
        }
        for sites in scan.functions.iter().filter(is_timed) {
            let function = self.add_function(index, sites);
            for &address in &sites.call_sites {
                self.call_site(((index, LinkAddress(address)), function), scan.binary.as_deref());
            }
        }
    }

    fn add_function(&mut self, library: usize, sites: &FunctionSites) -> usize {
        let index = *self.by_name.entry(sites.name.clone()).or_insert_with(|| {
            self.functions.push(Function { name: sites.name.clone(), ..Function::default() });
            self.functions.len() - 1
        });
        let function = &mut self.functions[index];
        function.jumps_away |= sites.jumps_away;
        function.has_unknown_returns |= sites.has_unknown_returns;
        function.may_be_called_indirectly |= !sites.has_only_direct_calls;
        function.may_lack_returns |= may_need_call_sites(sites);
        let library = self.libraries.entry(library).or_default();
        for &address in &sites.tail_returns {
            library
                .instructions
                .entry(LinkAddress(address))
                .or_insert(TimedInstruction::Return(None));
        }
        let own = sites
            .returns
            .iter()
            .map(|&it| (LinkAddress(it), TimedInstruction::Return(Some(index))));
        library.instructions.extend(own);
        library.functions.push((index, sites.clone()));
        library.may_be_caller = true;
        index
    }

    /// `binary` is the one that has the call.
    fn call_site(&mut self, key: (Place, usize), binary: Option<&Binary>) -> Option<&mut CallSite> {
        let ((library, address), function) = key;
        if !self.call_sites.contains_key(&key) && self.call_sites.len() < MOST_CALL_SITES {
            let library = self.libraries.entry(library).or_default();
            library.may_be_caller = true;
            let found = binary.and_then(|binary| library.reader.read(binary, address));
            let is_function = |callee: &Callee| match callee {
                Callee::Imported(name) => *name == self.functions[function].name,
                Callee::Address(LinkAddress(entry)) => (library.functions.iter())
                    .any(|(index, sites)| *index == function && sites.entries.contains(entry)),
            };
            let kind = match found.as_ref().filter(|it| it.callee.as_ref().is_some_and(is_function))
            {
                Some(direct) if direct.is_jump_target => CallSiteKind::JumpTarget,
                Some(_) => CallSiteKind::Sole,
                None => CallSiteKind::Indirect,
            };
            self.call_sites.insert(key, CallSite { kind, is_decoded: found.is_some(), calls: 0 });
        }
        self.call_sites.get_mut(&key)
    }

    pub fn name(&self, function: usize) -> &str {
        &self.functions[function].name
    }

    /// Whether a process may need other probes once it has this library.
    pub fn has_exits(&self, region: Region) -> bool {
        self.libraries.get(&region.library.0).is_some_and(|it| !it.exits.is_empty())
    }

    /// `entered` is the name of the timed function whose call begins here.
    pub fn hit(&mut self, hit: &Hit, entered: Option<&str>, since: ProbedSince) -> TimedHit {
        let (regions, ip) = (hit.chain.regions, RuntimeAddress(hit.user.registers.ip()));
        let here = place(regions, ip);
        let found = here.and_then(|(index, at)| Some((self.libraries.get(&index)?, at)));
        let is_go = found.is_some_and(|(library, _)| library.is_go);
        let instruction = found.and_then(|(library, at)| library.instructions.get(&at).copied());
        let function = entered.and_then(|name| self.by_name.get(name).copied());
        let top = hit.user.top_word().map(RuntimeAddress);
        let entry = function.zip(top).map(|(it, top)| self.enter(hit, (it, top), since));
        let is_withdrawn = match (instruction, here) {
            (Some(TimedInstruction::Return(Some(function))), _) => {
                let function = &mut self.functions[function];
                self.is_stale |= function.may_lack_returns && !function.has_seen_return;
                function.has_seen_return = true;
                false
            }
            (Some(TimedInstruction::Return(None)), Some(here)) => {
                self.usage.note_callee_return(here, top.and_then(|it| place(regions, it)), hit.time)
            }
            (Some(TimedInstruction::Catch | TimedInstruction::Jump), _) => {
                let is_hot = self.usage.note_exit(hit.time);
                self.has_hot_exits |= is_hot;
                is_hot
            }
            (None, Some(here)) if entry.is_none() => self.usage.note_return_address(here, hit.time),
            _ => false,
        };
        self.is_stale |= is_withdrawn;
        TimedHit { entry, instruction, is_go }
    }

    fn enter(
        &mut self,
        hit: &Hit,
        (index, return_address): (usize, RuntimeAddress),
        since: ProbedSince,
    ) -> TimedEntry {
        let regions = hit.chain.regions;
        if !self.functions[index].needs_call_sites() && !self.functions[index].has_seen_return {
            let is_probed =
                self.returns(regions, index, |it| &it.returns).all(|it| since(it).is_some());
            self.functions[index].may_lack_returns |= !is_probed;
        }
        let jumps_away = self.functions[index].jumps_away;
        let mut entry =
            TimedEntry { function: index, jumps_away, call_site: CallSiteKind::Indirect };
        if self.functions[index].needs_call_sites()
            && let Some(place) = place(regions, return_address)
            && let Some(site) = self.call_site((place, index), hit.caller)
        {
            (entry.call_site, site.calls) = (site.kind, site.calls + 1);
            // Only then can its rank change.
            self.is_stale |= site.calls.is_power_of_two();
            self.usage.note_call(place);
        }
        entry
    }

    /// Learns from a sample within a timed call which libraries are among its callers.
    pub fn see(&mut self, chain: Callchain) {
        let frames = if self.call_sites.is_empty() { &[] } else { chain.frames };
        let places = frames.iter().filter_map(|it| place(chain.regions, it.address));
        for (index, _) in places.skip_while(|&it| !self.usage.is_return_address(it)) {
            if let Some(library) = self.libraries.get_mut(&index) {
                self.is_stale |= !std::mem::replace(&mut library.may_be_caller, true);
            }
        }
    }

    /// Since when no call of `function` can have come to its end, or been left, without a hit.
    pub fn watched_since(
        &self,
        regions: &Regions,
        (function, return_address): (usize, RuntimeAddress),
        since: ProbedSince,
    ) -> Option<u64> {
        let later = |time: u64, address| Some(time.max(since(address)?));
        let exits = self.exits(regions).into_iter().try_fold(0, later)?;
        let own = self.returns(regions, function, |it| &it.returns);
        let mut returns = own.chain(self.returns(regions, function, |it| &it.tail_returns));
        let is_known = !self.functions[function].has_unknown_returns;
        let returns = is_known.then(|| returns.try_fold(0, later)).flatten();
        Some(exits.max(returns.into_iter().chain(since(return_address)).min()?))
    }

    /// Whether the time in a trap at this address is rprof's.
    pub fn may_probe(&self, regions: &Regions, address: RuntimeAddress) -> bool {
        place(regions, address).is_some_and(|place @ (index, at)| {
            let is_listed =
                self.libraries.get(&index).is_some_and(|it| it.instructions.contains_key(&at));
            (is_listed || self.usage.is_return_address(place)) && !self.usage.is_withdrawn(place)
        })
    }

    pub fn forget(&mut self, libraries: &FxHashSet<usize>) {
        self.libraries.retain(|index, _| !libraries.contains(index));
        self.call_sites.retain(|((index, _), _), _| !libraries.contains(index));
        self.usage.forget(|(index, _)| libraries.contains(&index));
    }

    fn mapped<'a>(&'a self, regions: &'a Regions) -> impl Iterator<Item = (Region, &'a Library)> {
        regions.iter().filter_map(|region| Some((region, self.libraries.get(&region.library.0)?)))
    }

    fn returns<'a>(
        &'a self,
        regions: &'a Regions,
        function: usize,
        which: fn(&FunctionSites) -> &BTreeSet<u64>,
    ) -> impl Iterator<Item = RuntimeAddress> {
        self.mapped(regions).flat_map(move |(region, library)| {
            let sites = library.functions.iter().filter(move |(index, _)| *index == function);
            let addresses = sites.flat_map(move |(_, sites)| which(sites));
            addresses.filter_map(move |&it| within(region, LinkAddress(it)))
        })
    }

    /// The entries of the functions by which a thread may come from a timed call to a caller.
    fn exits(&self, regions: &Regions) -> BTreeSet<RuntimeAddress> {
        let callers = self.mapped(regions).filter(|(_, library)| library.may_be_caller);
        let used = FxHashSet::from_iter(callers.flat_map(|(_, library)| &library.exits.used));
        let mut entries = BTreeSet::new();
        for (region, library) in self.mapped(regions) {
            let defined = library.exits.defined.iter().filter(|(name, _)| used.contains(name));
            entries.extend(defined.filter_map(|&(_, address)| within(region, address)));
        }
        entries
    }
}

fn within(region: Region, address: LinkAddress) -> Option<RuntimeAddress> {
    Some(region.bias.runtime(address)).filter(|it| region.addresses().contains(it))
}
