//! Where in each library the rules apply.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use rprof_address::{LinkAddress, LoadBias, RuntimeAddress};
use rprof_sampler::live::probes::Probe;
use rprof_sampler::{Callchain, Region, Regions};
use rprof_symbols::Binary;
use rprof_symbols::sites::{FunctionSites, Request, RequestSite, constant_text};
use rustc_hash::{FxHashMap, FxHashSet};

use super::probe_group::{ProbeGroup, Purpose};
use super::scan::SiteScan;
use crate::rules::{Role, Rules};

pub fn probe_at_call_end<A>(address: A) -> Probe<A> {
    Probe { address, needs_stack: false, wakes: true, holds: false }
}

fn probe(address: LinkAddress, needs_stack: bool) -> Probe<LinkAddress> {
    Probe { address, needs_stack, wakes: needs_stack, holds: false }
}

/// The functions of one name, in whichever library.
#[derive(Default)]
pub struct Function {
    pub name: String,
    pub roles: BTreeSet<Role>,
    /// Whether its calls are followed from their beginning to their end.
    pub is_followed: bool,
    pub jumps_away: bool,
    /// Whether a probe at a `ret` has ended one of its calls.
    pub has_seen_return: bool,
}

/// What it means that an instruction is about to run.
#[derive(Clone, Copy, Default)]
pub struct Site {
    pub enters: Option<usize>,
    /// It jumps to its function's first instruction, unless the next hit says otherwise.
    pub loops: bool,
    pub returns: bool,
    /// See [`Purpose::is_shared`].
    pub is_shared: bool,
    pub request: Option<Request>,
}

#[derive(Default)]
struct LibrarySites {
    sites: FxHashMap<LinkAddress, Site>,
    /// Sorted.
    code: Vec<(Range<LinkAddress>, usize)>,
    toggled_calls: FxHashMap<LinkAddress, usize>,
    probe_groups: Vec<ProbeGroup<LinkAddress>>,
    binary: Option<Arc<Binary>>,
}

#[derive(Default)]
pub struct ProbeSiteIndex {
    pub functions: Vec<Function>,
    by_name: FxHashMap<String, usize>,
    /// By index, for the libraries in which something was found.
    libraries: FxHashMap<usize, LibrarySites>,
    /// The indices of the rules that have matched.
    pub matched: BTreeSet<usize>,
    /// Whether some program can end a pause by itself.
    pub can_resume: bool,
}

impl ProbeSiteIndex {
    pub fn add(&mut self, region: Region, scan: SiteScan, rules: &Rules) {
        let SiteScan { functions, toggled_calls, requests, binary, .. } = scan;
        if functions.is_empty() && toggled_calls.is_empty() && requests.is_empty() {
            return;
        }
        let mut library = self.libraries.remove(&region.library.0).unwrap_or_default();
        for sites in functions {
            let index = self.function(&sites.name);
            self.matched.extend(&sites.patterns);
            self.functions[index].roles.extend(rules.roles_of(&sites.patterns));
            library.add_function(index, &mut self.functions[index], sites, rules);
        }
        for (address, name) in toggled_calls {
            library.toggled_calls.insert(address, self.function(&name));
        }
        self.can_resume |= requests.iter().any(|it| it.request == Request::StartInstrumentation);
        if requests.iter().any(|it| matches!(it.request, Request::DumpAt(Some(_)))) {
            library.binary = binary;
        }
        library.add_requests(&requests);
        library.code.sort_by_key(|(code, _)| code.start);
        self.libraries.insert(region.library.0, library);
    }

    fn function(&mut self, name: &str) -> usize {
        *self.by_name.entry(name.to_owned()).or_insert_with(|| {
            self.functions.push(Function { name: name.to_owned(), ..Function::default() });
            self.functions.len() - 1
        })
    }

    /// Forgets the probes that serve only dumps and zeroing.
    pub fn stop_ending_parts(&mut self) {
        for LibrarySites { sites, probe_groups, .. } in self.libraries.values_mut() {
            probe_groups.retain(|group| !group.only_ends_parts);
            let probes = probe_groups.iter().flat_map(|group| &group.probes);
            let kept: FxHashSet<LinkAddress> = probes.map(|probe| probe.address).collect();
            sites.retain(|address, _| kept.contains(address));
        }
    }

    pub fn forget(&mut self, libraries: &FxHashSet<usize>) {
        self.libraries.retain(|index, _| !libraries.contains(index));
    }

    pub fn is_empty(&self) -> bool {
        self.libraries.is_empty()
    }

    /// A region may be a small part of its library, as when V8 maps its builtins a second time.
    pub fn has_probes(&self, region: Region) -> bool {
        let requests =
            self.libraries.get(&region.library.0).into_iter().flat_map(|it| &it.probe_groups);
        let mut addresses = requests.flat_map(|it| &it.probes).map(|it| it.address);
        addresses.any(|it| region.addresses().contains(&region.bias.runtime(it)))
    }

    /// At run-time addresses. Those of older libraries come first.
    pub fn probe_groups(&self, regions: &Regions) -> Vec<ProbeGroup> {
        let mut probe_groups = Vec::new();
        for region in regions.iter() {
            let place = |&ProbeGroup {
                             ref name,
                             purpose,
                             only_ends_parts,
                             is_decoded,
                             ref probes,
                         }| {
                let probes = probes.iter().map(|&Probe { address, needs_stack, wakes, holds }| {
                    Probe { address: region.bias.runtime(address), needs_stack, wakes, holds }
                });
                let probes = probes.filter(|it| region.addresses().contains(&it.address)).collect();
                (
                    region.library.0,
                    ProbeGroup { name: name.clone(), purpose, only_ends_parts, is_decoded, probes },
                )
            };
            let libraries = self.libraries.get(&region.library.0).into_iter();
            probe_groups.extend(libraries.flat_map(|library| &library.probe_groups).map(place));
        }
        probe_groups.sort_by_key(|(index, _)| *index);
        probe_groups.into_iter().map(|(_, group)| group).collect()
    }

    fn locate(
        &self,
        regions: &Regions,
        address: RuntimeAddress,
    ) -> Option<(&LibrarySites, LinkAddress)> {
        let region = regions.at(address)?;
        Some((self.libraries.get(&region.library.0)?, region.bias.link(address)))
    }

    pub fn site(&self, regions: &Regions, address: RuntimeAddress) -> Option<Site> {
        let (library, address) = self.locate(regions, address)?;
        library.sites.get(&address).copied()
    }

    pub fn function_at(&self, regions: &Regions, address: RuntimeAddress) -> Option<usize> {
        let (LibrarySites { code, .. }, address) = self.locate(regions, address)?;
        let (code, index) = code[..code.partition_point(|it| it.0.start <= address)].last()?;
        code.contains(&address).then_some(*index)
    }

    /// Those of the rules that are on a stack, innermost first.
    pub fn functions_in(&self, chain: Callchain) -> impl Iterator<Item = usize> {
        chain.frames.iter().filter_map(move |it| self.function_at(chain.regions, it.inside()))
    }

    /// The string literal at `address`, in the library that has the instruction at `ip`.
    pub fn constant(
        &self,
        regions: &Regions,
        ip: RuntimeAddress,
        address: RuntimeAddress,
    ) -> Option<&[u8]> {
        let (library, linked) = self.locate(regions, ip)?;
        constant_text(library.binary.as_ref()?, LoadBias::new(ip, linked).link(address))
    }

    pub fn toggled_callee(
        &self,
        regions: &Regions,
        return_address: RuntimeAddress,
    ) -> Option<usize> {
        let (library, address) = self.locate(regions, return_address)?;
        library.toggled_calls.get(&address).copied()
    }
}

impl LibrarySites {
    fn add_function(
        &mut self,
        index: usize,
        function: &mut Function,
        sites: FunctionSites,
        rules: &Rules,
    ) {
        let FunctionSites { name, entries, code, loops, returns, tail_returns, call_sites, .. } =
            sites;
        let [entries, returns, tail_returns, call_sites] =
            [entries, returns, tail_returns, call_sites]
                .map(|it| Vec::from_iter(it.into_iter().map(LinkAddress)));
        let roles = &function.roles;
        self.code.extend(
            code.into_iter().map(|code| (LinkAddress(code.start)..LinkAddress(code.end), index)),
        );
        let is_trigger = roles.iter().any(|role| role.needs_probes());
        // After a tail call, only a direct call instruction tells that the call is in progress.
        let needs_entry_probe = roles.contains(&Role::ToggleCollect)
            && sites.jumps_away
            && !sites.has_only_direct_calls;
        let dumps_after = roles.contains(&Role::DumpAfter);
        let is_followed = needs_entry_probe || dumps_after;
        function.is_followed |= is_followed;
        function.jumps_away |= sites.jumps_away;
        let only_ends_parts = !needs_entry_probe && !roles.iter().any(|role| role.counts());
        let mut request = |purpose, probes| {
            let name = name.clone();
            self.probe_groups.push(ProbeGroup {
                name,
                purpose,
                only_ends_parts,
                is_decoded: true,
                probes,
            });
        };
        if is_trigger || needs_entry_probe {
            let needs_stack = is_trigger
                && (rules.has(Role::ToggleCollect) || roles.iter().any(|role| role.ends_parts()));
            let entry = |address| Probe {
                wakes: needs_stack || needs_entry_probe,
                ..probe(address, needs_stack)
            };
            entries.iter().for_each(|&it| self.sites.entry(it).or_default().enters = Some(index));
            let mut probes: BTreeMap<LinkAddress, Probe<_>> =
                entries.iter().map(|&it| (it, entry(it))).collect();
            for (jump, otherwise) in loops {
                let (jump, otherwise) = (LinkAddress(jump), otherwise.map(LinkAddress));
                self.sites.entry(jump).or_default().loops = true;
                for address in otherwise.into_iter().chain([jump]) {
                    self.sites.entry(address).or_default();
                    probes.entry(address).or_insert(probe(address, false));
                }
            }
            let purpose = if is_trigger { Purpose::Trigger } else { Purpose::Toggle };
            request(purpose, probes.into_values().collect());
        }
        if is_followed {
            returns.iter().for_each(|&it| self.sites.entry(it).or_default().returns = true);
            request(Purpose::OwnReturn, returns.iter().map(|&it| probe(it, false)).collect());
            for &address in &tail_returns {
                let site = self.sites.entry(address).or_default();
                (site.returns, site.is_shared) = (true, true);
            }
            request(
                Purpose::CalleeReturn,
                tail_returns.into_iter().map(probe_at_call_end).collect(),
            );
        }
        for address in call_sites.into_iter().filter(|_| dumps_after) {
            self.sites.entry(address).or_default();
            request(Purpose::DirectCallSite, vec![probe_at_call_end(address)]);
        }
    }

    /// A pause that is seen without its end, or one toggle of two, would lose samples.
    fn add_requests(&mut self, requests: &[RequestSite]) {
        let name = |site: &RequestSite| match site.request {
            Request::StartInstrumentation | Request::StopInstrumentation => {
                "CALLGRIND_START_INSTRUMENTATION and CALLGRIND_STOP_INSTRUMENTATION"
            }
            Request::ToggleCollect => "CALLGRIND_TOGGLE_COLLECT",
            Request::Dump | Request::DumpAt(_) => "CALLGRIND_DUMP_STATS",
            Request::Zero => "CALLGRIND_ZERO_STATS",
        };
        let mut requests = requests.to_vec();
        // What decides whether there are samples at all gets its probes first.
        let ends_parts = |it| matches!(it, Request::Dump | Request::DumpAt(_) | Request::Zero);
        requests.sort_by_key(|site| (ends_parts(site.request), name(site)));
        for group in requests.chunk_by(|a, b| name(a) == name(b)) {
            for site in group {
                self.sites.entry(site.address).or_default().request = Some(site.request);
            }
            let has_text = |site: &RequestSite| matches!(site.request, Request::DumpAt(_));
            // A program may read its dump as soon as the macro returns, as Qt Test does.
            let holds = matches!(group[0].request, Request::Dump | Request::DumpAt(_));
            let probe = |site: &RequestSite| Probe { holds, ..probe(site.address, has_text(site)) };
            self.probe_groups.push(ProbeGroup {
                name: name(&group[0]).to_owned(),
                purpose: Purpose::Trigger,
                only_ends_parts: ends_parts(group[0].request),
                is_decoded: true,
                probes: group.iter().map(probe).collect(),
            });
        }
    }
}
