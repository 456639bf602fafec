//! How a call came to the function of the next frame, as far as only one way leads there.

use std::sync::Arc;

use object::elf;
use rprof_profile::{LibraryId, TailCalls};
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{Branch, FunctionCode, MachineCode};
use super::eh_frame::Fde;
use super::target::Target;
use crate::Binary;

/// A search that meets more functions than this takes it that they can lead anywhere.
const MAX_SEARCHED: usize = 32;

/// A link-time address in a library.
pub(super) type LibraryAddress = (LibraryId, u64);

/// The call or jump that entered a function.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub library: LibraryId,
    pub branch: Branch,
    /// The entry of a library's `.dynsym` that it went through.
    pub symbol: Option<(LibraryId, u32)>,
}

/// A function that made a tail call.
pub(super) struct TailCaller {
    pub start: LibraryAddress,
    pub entered_by: Option<Transfer>,
    /// `None` if several of its jumps can have been the one.
    pub jump: Option<u64>,
}

#[derive(Default)]
pub(super) struct Route {
    /// Outermost first.
    pub tail_callers: Vec<TailCaller>,
    /// What entered the function of the next frame.
    pub arrival: Option<Transfer>,
}

impl Route {
    /// For a stack that may lack frames. The function that was called has not returned, but it may
    /// be in a call, and not have taken any of its jumps yet.
    pub fn keep_only_called(&mut self) {
        self.tail_callers.truncate(1);
        if let Some(called) = self.tail_callers.first_mut() {
            (called.jump, self.arrival) = (None, None);
        }
    }
}

/// What is kept from one batch of stacks to the next.
#[derive(Default)]
pub(super) struct RouterCache {
    pub code: FxHashMap<LibraryId, MachineCode>,
    /// The lists of libraries that were mapped together.
    pub address_spaces: Vec<Vec<LibraryId>>,
}

/// Follows the calls of one batch.
pub(super) struct Router<'a> {
    known: &'a mut RouterCache,
    open: &'a dyn Fn(LibraryId) -> Option<Arc<Binary>>,
    binaries: FxHashMap<LibraryId, Option<Arc<Binary>>>,
    /// By the library and index of the symbol, and the libraries of the two frames.
    definitions: FxHashMap<(u32, [LibraryId; 3]), Vec<LibraryAddress>>,
}

#[derive(Clone, Copy)]
struct Goal {
    sampled: LibraryAddress,
    caller: LibraryId,
    /// Whether a jump to an unknown address may have led there.
    takes_any_jump: bool,
}

impl<'a> Router<'a> {
    pub fn new(
        known: &'a mut RouterCache,
        open: &'a dyn Fn(LibraryId) -> Option<Arc<Binary>>,
    ) -> Self {
        Self { known, open, binaries: FxHashMap::default(), definitions: FxHashMap::default() }
    }

    /// The files that were read.
    pub fn into_binaries(self) -> FxHashMap<LibraryId, Arc<Binary>> {
        self.binaries.into_iter().filter_map(|(id, binary)| Some((id, binary?))).collect()
    }

    fn binary(&mut self, library: LibraryId) -> Option<Arc<Binary>> {
        let open = || (self.open)(library).filter(|binary| binary.is_intact());
        self.binaries.entry(library).or_insert_with(open).clone()
    }

    fn code(&mut self, library: LibraryId) -> Option<(Arc<Binary>, &mut MachineCode)> {
        Some((self.binary(library)?, self.known.code.entry(library).or_default()))
    }

    fn body(&mut self, (library, start): LibraryAddress) -> Option<Arc<FunctionCode>> {
        self.code(library).and_then(|(binary, code)| code.body(&binary, start))
    }

    fn holds(&mut self, (library, start): LibraryAddress, sampled: LibraryAddress) -> bool {
        library == sampled.0
            && self
                .code(library)
                .is_some_and(|(binary, code)| code.holds(&binary, start, sampled.1))
    }

    pub fn call_before(&mut self, (library, return_address): LibraryAddress) -> Option<Branch> {
        self.code(library).and_then(|(binary, code)| code.call_before(&binary, return_address))
    }

    /// From a `call` in `caller` to the code at `sampled`. If that `is_stripped`, no name can tell
    /// later that it is only a piece of the last function on the way.
    pub fn route(
        &mut self,
        caller: LibraryId,
        call: Branch,
        sampled: LibraryAddress,
        is_stripped: bool,
    ) -> Route {
        if let Target::Address(start) = call.target
            && self.holds((caller, start), sampled)
        {
            let arrival = Some(Transfer { library: caller, branch: call, symbol: None });
            return Route { tail_callers: Vec::new(), arrival };
        }
        let Some(binary) = self.binary(sampled.0) else { return Route::default() };
        // A call through a lazy stub is in one of these before its function has begun.
        let is_binding = binary.is_in_plt(sampled.1)
            || self.code(sampled.0).is_some_and(|(binary, code)| code.is_dynamic_loader(&binary));
        let stripped = is_stripped.then(|| Fde::around(&binary, sampled.1)).flatten();
        let takes_any_jump = !is_binding && !stripped.as_ref().is_some_and(Fde::is_piece);
        let mut route = self.follow(call, Goal { sampled, caller, takes_any_jump });
        // A cold piece may make the frame itself. `.text.unlikely` comes before other code.
        let has_as_piece = |TailCaller { start: (library, start), .. }: &mut TailCaller| {
            let next = || Some(Fde::around(&binary, *start)?.next()?.extent());
            *library == sampled.0
                && sampled.1 < *start
                && next().is_some_and(|it| it.contains(&sampled.1))
        };
        if is_stripped && route.tail_callers.pop_if(has_as_piece).is_some() {
            route.arrival = None;
        }
        route
    }

    fn follow(&mut self, call: Branch, goal: Goal) -> Route {
        let mut route = Route::default();
        let mut body = Arc::new(FunctionCode { tail_calls: vec![call], ..FunctionCode::default() });
        let (mut library, mut transfer) = (goal.caller, None);
        for _ in 0..TailCalls::MAX_FRAMES {
            let ways = self.ways(library, &body, goal);
            let Some(&(branch, next)) = ways.first() else { return Route::default() };
            if !body.is_stub {
                let is_only_jump = ways.iter().all(|(other, _)| other.start == branch.start);
                transfer = is_only_jump.then_some(Transfer { library, branch, symbol: None });
                if let Some(tail_caller) = route.tail_callers.last_mut() {
                    tail_caller.jump = is_only_jump.then_some(branch.start);
                }
            }
            if let (Some(transfer), Target::Symbol(index)) = (&mut transfer, branch.target) {
                transfer.symbol = Some((library, index));
            }
            let Some(next) = next.filter(|_| ways.iter().all(|way| way.1 == next)) else { break };
            if self.holds(next, goal.sampled) {
                route.arrival = transfer;
                break;
            }
            let Some(next_body) = self.body(next) else { break };
            if !next_body.is_stub {
                route.tail_callers.push(TailCaller {
                    start: next,
                    entered_by: transfer,
                    jump: None,
                });
            }
            (library, body) = (next.0, next_body);
        }
        route
    }

    /// The jumps of `body` that can lead to the goal, each with the function that it enters.
    fn ways(
        &mut self,
        library: LibraryId,
        body: &FunctionCode,
        goal: Goal,
    ) -> Vec<(Branch, Option<LibraryAddress>)> {
        let mut ways = Vec::new();
        for &branch in &body.tail_calls {
            let starts = self.starts(library, branch.target, goal);
            if starts.is_empty() && goal.takes_any_jump {
                ways.push((branch, None));
            }
            let leading = starts.into_iter().filter(|&start| self.can_reach(start, goal));
            ways.extend(leading.map(|start| (branch, Some(start))));
        }
        ways
    }

    fn can_reach(&mut self, start: LibraryAddress, goal: Goal) -> bool {
        let (mut found, mut searched) = (vec![start], 0);
        while let Some(&function) = found.get(searched) {
            searched += 1;
            if self.holds(function, goal.sampled) {
                return true;
            }
            let Some(body) = self.body(function) else {
                if goal.takes_any_jump {
                    return true;
                }
                continue;
            };
            for branch in &body.tail_calls {
                let starts = self.starts(function.0, branch.target, goal);
                if starts.is_empty() && goal.takes_any_jump {
                    return true;
                }
                for start in starts {
                    if !found.contains(&start) {
                        found.push(start);
                    }
                }
                if found.len() > MAX_SEARCHED {
                    return true;
                }
            }
        }
        false
    }

    /// The functions that `target` can stand for. There are none if that is unknown.
    fn starts(&mut self, library: LibraryId, target: Target, goal: Goal) -> Vec<LibraryAddress> {
        let index = match target {
            Target::Address(address) => return vec![(library, address)],
            Target::Symbol(index) => index,
            Target::Unknown => return Vec::new(),
        };
        let key = (index, [library, goal.caller, goal.sampled.0]);
        if let Some(known) = self.definitions.get(&key) {
            return known.clone();
        }
        let found = self.find_definitions(library, index, goal).unwrap_or_default();
        self.definitions.entry(key).or_insert(found).clone()
    }

    /// Where several libraries define a name, the one that is running is taken to be the one bound.
    fn find_definitions(
        &mut self,
        library: LibraryId,
        index: u32,
        goal: Goal,
    ) -> Option<Vec<LibraryAddress>> {
        let binary = self.binary(library)?;
        let name = binary.imported_name(index)?;
        let running = self.binary(goal.sampled.0)?;
        let mut found =
            Vec::from_iter(running.exports(&name).into_iter().map(|it| (goal.sampled.0, it)));
        if found.is_empty() {
            let has_both =
                |all: &&Vec<_>| all.contains(&goal.caller) && all.contains(&goal.sampled.0);
            let spaces = self.known.address_spaces.iter().filter(has_both);
            for other in FxHashSet::from_iter(spaces.flatten().copied()) {
                let Some(binary) = self.binary(other) else { continue };
                found.extend(binary.exports(&name).into_iter().map(|it| (other, it)));
            }
        }
        // The code of an `STT_GNU_IFUNC` only picks the function that is called.
        let direct = found.into_iter().map(|(library, symbol)| {
            (symbol.kind == elf::STT_FUNC).then_some((library, symbol.address))
        });
        direct.collect()
    }
}
