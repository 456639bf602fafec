//! Searches a newly mapped segment for the functions and macros that the rules are about.

use std::sync::Arc;

use rprof_address::{LinkAddress, PAGE};
use rprof_sampler::NewMapping;
use rprof_symbols::sites::{self, FunctionSites, NonLocalExits, RequestSite};
use rprof_symbols::{Binary, DebugFileLocator};
use rprof_unwind::Image;

use super::timing::may_need_call_sites;
use crate::rules::{Role, Rules};

/// It has link-time addresses.
#[derive(Clone, Default)]
pub struct SiteScan {
    /// Their patterns are those of [`Rules::functions`].
    pub functions: Vec<FunctionSites>,
    /// The names of the indirect functions that match.
    pub indirect: Vec<String>,
    /// The return address of each direct call of a toggled function, and its name.
    pub toggled_calls: Vec<(LinkAddress, String)>,
    pub requests: Vec<RequestSite>,
    /// Only if calls are timed.
    pub exits: NonLocalExits,
    /// It has the calls of the functions, and the texts of the requests.
    pub binary: Option<Arc<Binary>>,
}

pub fn scan(new: &NewMapping, rules: &Rules) -> SiteScan {
    let Some(binary) = &new.binary else { return SiteScan::default() };
    let start = new.region.bias.link(new.region.start);
    // A segment may begin anywhere in the first page of its mapping.
    let mut addresses = (0..PAGE).map(|offset| start + offset);
    let code = addresses.find(|&address| binary.code_around(address.0).is_some()).unwrap_or(start);
    let mut scan = SiteScan { binary: Some(binary.clone()), ..SiteScan::default() };
    if !rules.functions.is_empty() {
        let patterns = rules.patterns(|_| true);
        (scan.functions, scan.indirect) =
            sites::find_functions(binary, &DebugFileLocator::default(), &patterns);
    }
    let needs_callers = |sites: &&mut FunctionSites| {
        rules.roles_of(&sites.patterns).into_iter().any(|role| match role {
            Role::TimeCalls => may_need_call_sites(sites),
            Role::ToggleCollect | Role::DumpAfter => sites.jumps_away,
            Role::DumpBefore | Role::ZeroBefore | Role::CountCalls => false,
        })
    };
    sites::find_references(binary, scan.functions.iter_mut().filter(needs_callers).collect());
    let toggles = rules.patterns(|role| role == Role::ToggleCollect);
    if !toggles.is_empty() {
        let toggled = scan
            .functions
            .iter()
            .filter(|it| rules.roles_of(&it.patterns).contains(&Role::ToggleCollect));
        scan.toggled_calls = sites::find_calls(binary, code, toggled, &toggles);
    }
    if rules.has(Role::TimeCalls) {
        scan.exits = sites::find_non_local_exits(binary);
    }
    if rules.client_requests {
        scan.requests = sites::find_requests(binary, code);
    }
    scan
}
