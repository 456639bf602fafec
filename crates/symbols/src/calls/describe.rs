//! Turns the route of each new call into [`TailCalls`] and [`Twin`] records.

use std::sync::Arc;

use rprof_profile::{
    Frame, FrameId, FrameKind, LibraryId, LocationId, Names, Stack, TailCalls, Twin,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::route::{LibraryAddress, Route, Router, TailCaller, Transfer};
use super::seen::{Call, KnownFrame};
use crate::binary_names::{BinaryNames, Evidence};
use crate::tables::Tables;
use crate::{Binary, Symbolizer};

type Binaries = FxHashMap<LibraryId, Arc<Binary>>;

impl Symbolizer {
    /// Like [`Self::name`], and finds the tail calls and folded callees in `stacks`. It needs every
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
            let frames = route
                .tail_callers
                .iter()
                .map_while(|tail_caller| self.frame_of(tail_caller, &binaries))
                .collect();
            let frames = self.without_pieces(frames, callee);
            if !frames.is_empty() && listed.insert((caller, function)) {
                let calls = TailCalls { caller, callee, frames };
                self.calls.tail_calls.push(calls.clone());
                self.tables.new.tail_calls.push(calls);
            }
            let folded =
                self.folded((frame.library, frame.lookup_address()), route.arrival, &binaries);
            self.tables.new.twins.extend(folded.map(|location| Twin { caller, callee, location }));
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
                let sampled = (frame.library, frame.lookup_address());
                let mut route =
                    router.route(library, branch, sampled, self.tables.is_stripped(function));
                if call.is_unchecked {
                    route.keep_only_called();
                }
                if !route.tail_callers.is_empty() || self.tables.is_shared(function) {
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

    fn frame_of(
        &mut self,
        tail_caller: &TailCaller,
        binaries: &Binaries,
    ) -> Option<(Frame, LocationId)> {
        let (library, start) = tail_caller.start;
        let mut locate = |address| {
            let folded = self.folded((library, address), tail_caller.entered_by, binaries);
            folded.or_else(|| {
                self.with_names(library, |names, tables| names.locate(address, tables))?
            })
        };
        let (at_start, at_jump) =
            (locate(start)?, tail_caller.jump.and_then(|it| Some((it, locate(it)?))));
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

    /// The location of `sampled` in the folded function that `transfer` entered, if it is in shared code.
    fn folded(
        &mut self,
        (library, address): LibraryAddress,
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
        self.with_names(library, |names, tables| names.locate_folded(address, evidence, tables))?
    }
}
