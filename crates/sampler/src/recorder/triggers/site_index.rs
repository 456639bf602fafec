//! Where in each library the rules apply.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use rprof_symbols::Binary;
use rprof_symbols::sites::{FunctionSites, Request, RequestSite, constant_text};
use rustc_hash::FxHashMap;

use super::rules::{Role, Rules};
use crate::recorder::regions::{Region, Regions};

/// What a host finds in an executable segment, at link-time addresses.
#[derive(Clone, Default)]
pub struct SiteScan {
    /// Their patterns are those of [`Rules::functions`].
    pub functions: Vec<FunctionSites>,
    /// The names of the indirect functions that match.
    pub indirect: Vec<String>,
    /// The return address of each direct call of a toggled function, and its name.
    pub toggled_calls: Vec<(u64, String)>,
    pub requests: Vec<RequestSite>,
    /// It has the texts of the requests.
    pub binary: Option<Arc<Binary>>,
}

/// Instructions to probe, all or none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeRequest {
    /// What the user knows them as.
    pub name: String,
    /// Otherwise the probes only sharpen what samples tell as well.
    pub is_essential: bool,
    pub probes: Vec<Probe>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Probe {
    pub address: u64,
    /// Whether a hit has to show the callers, and not only the return address.
    pub needs_stack: bool,
}

/// The functions of one name, in whichever library.
pub struct Function {
    pub name: String,
    pub roles: BTreeSet<Role>,
    /// Whether its calls are followed from their beginning to their end.
    pub is_followed: bool,
}

/// What it means that an instruction is about to run.
#[derive(Clone, Copy, Default)]
pub struct Site {
    pub enters: Option<usize>,
    /// It jumps to its function's first instruction, unless the next hit says otherwise.
    pub loops: bool,
    pub returns: bool,
    pub request: Option<Request>,
}

#[derive(Default)]
struct LibrarySites {
    sites: FxHashMap<u64, Site>,
    /// Sorted.
    code: Vec<(Range<u64>, usize)>,
    toggled_calls: FxHashMap<u64, usize>,
    probe_requests: Vec<ProbeRequest>,
    binary: Option<Arc<Binary>>,
}

#[derive(Default)]
pub struct ProbeSiteIndex {
    pub functions: Vec<Function>,
    by_name: FxHashMap<String, usize>,
    /// By slot, for the libraries in which something was found.
    charts: FxHashMap<usize, LibrarySites>,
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
        let mut chart = self.charts.remove(&region.library.0).unwrap_or_default();
        let has_toggles = rules.has(Role::ToggleCollect);
        for sites in functions {
            let index = self.function(&sites.name);
            let Function { roles, is_followed, .. } = &mut self.functions[index];
            roles.extend(sites.patterns.iter().map(|&rule| rules.functions[rule].0));
            self.matched.extend(&sites.patterns);
            // Neither the stack nor the call tells of a call through a pointer that has jumped away.
            let is_elusive = sites.jumps_away
                && roles.contains(&Role::ToggleCollect)
                && !toggled_calls.iter().any(|(_, name)| *name == sites.name);
            chart.add_function(index, sites, roles, has_toggles, is_elusive);
            *is_followed |= is_elusive || roles.contains(&Role::DumpAfter);
        }
        for (address, name) in toggled_calls {
            chart.toggled_calls.insert(address, self.function(&name));
        }
        self.can_resume |= requests.iter().any(|it| it.request == Request::StartInstrumentation);
        chart.binary = binary;
        chart.add_requests(&requests);
        chart.code.sort_by_key(|(code, _)| code.start);
        self.charts.insert(region.library.0, chart);
    }

    fn function(&mut self, name: &str) -> usize {
        *self.by_name.entry(name.to_owned()).or_insert_with(|| {
            self.functions.push(Function {
                name: name.to_owned(),
                roles: BTreeSet::new(),
                is_followed: false,
            });
            self.functions.len() - 1
        })
    }

    pub fn is_empty(&self) -> bool {
        self.charts.is_empty()
    }

    pub fn has_wishes(&self, region: Region) -> bool {
        self.charts.get(&region.library.0).is_some_and(|chart| !chart.probe_requests.is_empty())
    }

    /// At run-time addresses. The essential ones come first, and then those of older libraries.
    pub fn probe_requests(&self, regions: &Regions) -> Vec<ProbeRequest> {
        let mut probe_requests = Vec::new();
        for region in regions.iter() {
            let place = |request: &ProbeRequest| {
                let probes = request.probes.iter();
                let probes = probes
                    .map(|it| Probe { address: it.address.wrapping_sub(region.shift), ..*it });
                let probes = probes.filter(|it| (region.start..region.end).contains(&it.address));
                (region.library.0, ProbeRequest { probes: probes.collect(), ..request.clone() })
            };
            let charts = self.charts.get(&region.library.0).into_iter();
            probe_requests.extend(charts.flat_map(|chart| &chart.probe_requests).map(place));
        }
        probe_requests.sort_by_key(|(slot, request)| (!request.is_essential, *slot));
        probe_requests
            .into_iter()
            .map(|(_, request)| request)
            .filter(|request| !request.probes.is_empty())
            .collect()
    }

    fn locate(&self, regions: &Regions, address: u64) -> Option<(&LibrarySites, u64)> {
        let region = regions.at(address)?;
        Some((self.charts.get(&region.library.0)?, address.wrapping_add(region.shift)))
    }

    pub fn site(&self, regions: &Regions, address: u64) -> Option<Site> {
        let (chart, address) = self.locate(regions, address)?;
        chart.sites.get(&address).copied()
    }

    pub fn function_at(&self, regions: &Regions, address: u64) -> Option<usize> {
        let (LibrarySites { code, .. }, address) = self.locate(regions, address)?;
        let (code, index) = code[..code.partition_point(|it| it.0.start <= address)].last()?;
        code.contains(&address).then_some(*index)
    }

    /// The string literal at `address`, in the library that has the instruction at `ip`.
    pub fn constant(&self, regions: &Regions, ip: u64, address: u64) -> Option<&[u8]> {
        let (chart, linked) = self.locate(regions, ip)?;
        constant_text(chart.binary.as_ref()?, address.wrapping_add(linked.wrapping_sub(ip)))
    }

    pub fn toggled_callee(&self, regions: &Regions, return_address: u64) -> Option<usize> {
        let (chart, address) = self.locate(regions, return_address)?;
        chart.toggled_calls.get(&address).copied()
    }
}

impl LibrarySites {
    fn add_function(
        &mut self,
        index: usize,
        sites: FunctionSites,
        roles: &BTreeSet<Role>,
        has_toggles: bool,
        is_elusive: bool,
    ) {
        let FunctionSites { name, entries, code, loops, returns, tail_returns, .. } = sites;
        self.code.extend(code.into_iter().map(|code| (code, index)));
        let is_essential = roles.iter().any(|role| role.needs_probes());
        if is_essential || is_elusive {
            let needs_stack =
                is_essential && (has_toggles || roles.iter().any(|&role| role != Role::CountCalls));
            entries.iter().for_each(|&it| self.sites.entry(it).or_default().enters = Some(index));
            let mut probes: BTreeMap<u64, bool> =
                entries.iter().map(|&it| (it, needs_stack)).collect();
            for (jump, otherwise) in loops {
                self.sites.entry(jump).or_default().loops = true;
                for address in otherwise.into_iter().chain([jump]) {
                    self.sites.entry(address).or_default();
                    probes.entry(address).or_default();
                }
            }
            self.request(&name, is_essential, probes.into_iter());
        }
        if is_elusive || roles.contains(&Role::DumpAfter) {
            // The whole program may be calling what this function sometimes jumps to.
            let exits = if returns.is_empty() { tail_returns } else { returns };
            exits.iter().for_each(|&it| self.sites.entry(it).or_default().returns = true);
            self.request(&name, false, exits.into_iter().map(|it| (it, false)));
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
        let divides = |it| matches!(it, Request::Dump | Request::DumpAt(_) | Request::Zero);
        requests.sort_by_key(|site| (divides(site.request), name(site)));
        for group in requests.chunk_by(|a, b| name(a) == name(b)) {
            for site in group {
                self.sites.entry(site.address).or_default().request = Some(site.request);
            }
            let has_text = |site: &RequestSite| matches!(site.request, Request::DumpAt(_));
            self.request(name(&group[0]), true, group.iter().map(|it| (it.address, has_text(it))));
        }
    }

    fn request(
        &mut self,
        name: &str,
        is_essential: bool,
        probes: impl Iterator<Item = (u64, bool)>,
    ) {
        let probes = probes.map(|(address, needs_stack)| Probe { address, needs_stack }).collect();
        self.probe_requests.push(ProbeRequest { name: name.to_owned(), is_essential, probes });
    }
}
