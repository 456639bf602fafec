//! What a call says of the next frame: which functions ran between them and left by a tail call, and
//! which of several folded functions it entered.
//!
//! The instruction before a return address names the function that was called. If the next frame is
//! in another, that one jumped away, and its jumps are followed for as long as only one function
//! can have come next. That needs no debug information.

mod code;
mod eh_frame;
mod folded;
mod got;
mod instructions;
mod register;
mod route;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use rprof_profile::{
    Frame, FrameId, FrameKind, FunctionId, IndexVec, LibraryId, LocationId, Names, Root, Stack,
    Stacks, TailCalls, Twin,
};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::folded::{FoldedCode, Twins};
use self::route::{Hop, Knowledge, Place, Route, Router, Transfer};
use crate::binary_names::{BinaryNames, Evidence};
use crate::tables::Tables;
use crate::{Binary, Symbolizer};

/// A frame, and one that follows it in some stack.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Call {
    caller: FrameId,
    callee: FrameId,
    /// The stack is from the kernel's walk of frame pointers, which can skip frames.
    is_unchecked: bool,
}

type Binaries = FxHashMap<LibraryId, Arc<Binary>>;

#[derive(Default)]
pub(crate) struct Calls {
    frames: IndexVec<FrameId, KnownFrame>,
    /// The innermost frame of each stack that has any, and whether its root is [`Root::Unchecked`].
    stacks: Vec<(FrameId, bool)>,
    /// Each caller with the functions that it was followed to.
    followed: FxHashSet<(FrameId, FunctionId)>,
    /// The same for shared code, where each frame gets a name of its own.
    followed_to_twins: FxHashSet<(FrameId, FrameId)>,
    /// Kept to be named again, since their frames have no ids.
    tail_calls: Vec<TailCalls>,
    known: Knowledge,
}

struct KnownFrame {
    frame: Frame,
    function: Option<FunctionId>,
    /// False once it is known not to follow a call with a fixed target.
    may_have_target: bool,
}

impl Calls {
    pub fn forget_code(&mut self, library: LibraryId) {
        self.known.code.remove(&library);
    }

    fn note_names(&mut self, tables: &Tables) {
        for &(id, location) in &tables.new.frames {
            self.frames[id].function = Some(tables.outer_function(location));
        }
    }

    /// Those that are new in `stacks`, by the address of their callers.
    fn find_new(&mut self, stacks: &[Stack], tables: &Tables) -> Vec<Call> {
        let mut calls = Vec::new();
        for &Stack { parent, frame: callee } in stacks {
            let outer = parent.index().checked_sub(Stacks::ROOTS).map(|index| self.stacks[index]);
            let is_unchecked = outer.map_or(parent == Root::Unchecked.stack(), |outer| outer.1);
            self.stacks.push((callee, is_unchecked));
            if let Some((caller, _)) = outer
                && self.frames[caller].may_have_target
                && let Some(function) = self.frames[callee].function
                && match tables.is_shared(function) {
                    true => self.followed_to_twins.insert((caller, callee)),
                    false => self.followed.insert((caller, function)),
                }
            {
                calls.push(Call { caller, callee, is_unchecked });
            }
        }
        calls.sort_unstable_by_key(|&call| (self.frames[call.caller].frame, call));
        calls
    }
}

impl Symbolizer {
    /// Like [`Self::name`], and says what the calls in `stacks` prove. It has to be given every
    /// frame and stack, in order. Each of `address_spaces` lists the libraries of a process.
    pub fn name_stacks(
        &mut self,
        frames: &[(FrameId, Frame)],
        stacks: &[Stack],
        address_spaces: Vec<Vec<LibraryId>>,
    ) -> Names {
        self.calls.known.address_spaces.extend(address_spaces);
        self.calls.frames.extend(frames.iter().map(|&(_, frame)| KnownFrame {
            frame,
            function: None,
            may_have_target: frame.kind == FrameKind::Return,
        }));
        self.name_and(frames, |this| {
            this.calls.note_names(&this.tables);
            let calls = this.calls.find_new(stacks, &this.tables);
            this.describe(&calls);
        })
    }

    /// For the libraries whose frames have just been given better names.
    pub(crate) fn rename_tail_calls(&mut self) {
        if self.calls.tail_calls.is_empty() {
            return;
        }
        self.calls.note_names(&self.tables);
        let library = |&(frame, _): &(FrameId, _)| self.calls.frames[frame].frame.library;
        let renamed = FxHashSet::from_iter(self.tables.new.frames.iter().map(library));
        for mut calls in std::mem::take(&mut self.calls.tail_calls) {
            let mut is_changed = false;
            for (frame, location) in &mut calls.frames {
                let locate = |names: &mut BinaryNames, tables: &mut Tables| {
                    let location = names.locate(frame.address, tables)?;
                    Some(tables.fitted_to(frame.kind, location))
                };
                if renamed.contains(&frame.library)
                    && let Some(Some(better)) = self.with_names(frame.library, locate)
                {
                    (*location, is_changed) = (better, true);
                }
            }
            if is_changed {
                calls.frames = self.without_pieces(calls.frames, calls.callee);
                self.tables.new.tail_calls.push(calls);
            }
        }
    }

    fn describe(&mut self, calls: &[Call]) {
        let (routes, binaries) = self.routes(calls);
        // What was read of a file that has been overwritten may be from other contents.
        if !binaries.values().all(|binary| binary.is_intact()) {
            return;
        }
        let mut listed = FxHashSet::default();
        for (Call { caller, callee, .. }, route) in routes {
            let KnownFrame { frame, function, .. } = self.calls.frames[callee];
            let frames = route.hops.iter().map_while(|hop| self.frame_of(hop, &binaries)).collect();
            let frames = self.without_pieces(frames, callee);
            if !frames.is_empty() && listed.insert((caller, function)) {
                let calls = TailCalls { caller, callee, frames };
                self.calls.tail_calls.push(calls.clone());
                self.tables.new.tail_calls.push(calls);
            }
            let twin = self.twin((frame.library, frame.lookup_address()), route.arrival, &binaries);
            self.tables.new.twins.extend(twin.map(|location| Twin { caller, callee, location }));
        }
    }

    /// The routes that have a tail call or end in shared code, and the files that they are from.
    fn routes(&mut self, calls: &[Call]) -> (Vec<(Call, Route)>, Binaries) {
        let mut known = std::mem::take(&mut self.calls.known);
        let open = |library| self.binary(library);
        let mut router = Router::new(&mut known, &open);
        let (mut routes, mut without_target) = (Vec::new(), Vec::new());
        for calls in calls.chunk_by(|a, b| a.caller == b.caller) {
            let Frame { library, address, .. } = self.calls.frames[calls[0].caller].frame;
            let Some(branch) = router.call_before((library, address)) else {
                without_target.push(calls[0].caller);
                continue;
            };
            for &call in calls {
                let KnownFrame { frame, function, .. } = self.calls.frames[call.callee];
                let Some(function) = function else { continue };
                let place = (frame.library, frame.lookup_address());
                let mut route =
                    router.route(library, branch, place, self.tables.is_stripped(function));
                if call.is_unchecked {
                    route.keep_only_called();
                }
                if !route.hops.is_empty() || self.tables.is_shared(function) {
                    routes.push((call, route));
                }
            }
        }
        // The file format compresses them best in this order.
        routes.sort_unstable_by_key(|&(call, _)| call);
        let binaries = router.into_binaries();
        without_target.into_iter().for_each(|id| self.calls.frames[id].may_have_target = false);
        self.calls.known = known;
        (routes, binaries)
    }

    /// A function that jumps to its own `.part` or `.cold` makes no call.
    fn without_pieces(
        &self,
        frames: Vec<(Frame, LocationId)>,
        callee: FrameId,
    ) -> Vec<(Frame, LocationId)> {
        let function = |&(_, location): &(Frame, _)| self.tables.outer_function(location);
        let last_pieces =
            frames.chunk_by(|a, b| function(a) == function(b)).filter_map(<[_]>::last);
        let callee = self.calls.frames[callee].function;
        last_pieces.take_while(|it| Some(function(it)) != callee).copied().collect()
    }

    fn frame_of(&mut self, hop: &Hop, binaries: &Binaries) -> Option<(Frame, LocationId)> {
        let (library, start) = hop.start;
        let mut locate = |address| {
            let twin = self.twin((library, address), hop.entered_by, binaries);
            twin.or_else(|| {
                self.with_names(library, |names, tables| names.locate(address, tables))?
            })
        };
        let (at_start, at_jump) = (locate(start)?, hop.jump.and_then(|it| Some((it, locate(it)?))));
        let function = self.tables.outer_function(at_start);
        // The jump may be in a piece that has another name.
        let (address, kind, location) = match at_jump {
            Some((jump, location)) if self.tables.outer_function(location) == function => {
                (jump, FrameKind::TailCall, location)
            }
            _ => (start, FrameKind::UnplacedTailCall, self.tables.somewhere_in(function)),
        };
        Some((Frame { library, address, kind }, location))
    }

    /// The location of `place` in the twin that `transfer` entered, if it is in shared code.
    fn twin(
        &mut self,
        (library, address): Place,
        transfer: Option<Transfer>,
        binaries: &Binaries,
    ) -> Option<LocationId> {
        let Transfer { library: from, branch, symbol } = transfer?;
        let evidence = match symbol {
            Some((importer, index)) => {
                Evidence::Symbol(binaries.get(&importer)?.imported_name(index)?)
            }
            None if from == library => Evidence::CallSite(branch.start..branch.end),
            None => return None,
        };
        self.with_names(library, |names, tables| names.locate_twin(address, evidence, tables))?
    }
}
