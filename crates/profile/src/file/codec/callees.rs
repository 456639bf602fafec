//! What the names say of calls: the functions that left by a tail call, and which of the
//! functions that identical code folding merged is the one that ran.

use rustc_hash::FxHashMap;

use super::frames::kind_in;
use super::stacks;
use crate::file::Malformed;
use crate::file::columns::{Column, Cursor, narrow};
use crate::{Frame, FrameId, LibraryId, LocationId, Names, TailCalls, Twin};

const UNDEFINED_FRAME: Malformed = Malformed("a tail call has an undefined frame");

/// The frames that were restored so far. Most are restored under several callers.
#[derive(Default)]
pub struct History {
    /// The writer's. They count from 1.
    numbers: FxHashMap<(Frame, LocationId), usize>,
    /// The reader's.
    restored: Vec<(Frame, LocationId)>,
}

impl History {
    pub fn encode(&mut self, names: &Names, stacks: &stacks::History) -> [Column; 8] {
        let mut columns = <[Column; 8]>::default();
        let [callers, callees, counts, numbers, places, addresses, locations, twins] = &mut columns;
        let [mut previous_caller, mut previous_address, mut previous_location] = [0; 3];
        for calls in &names.tail_calls {
            callers.push_next(calls.caller.raw().into(), &mut previous_caller);
            let place = stacks.follower_place(calls.caller, calls.callee);
            callees.push(place.map_or(0, |place| place + 1));
            if place.is_none() {
                callees.push_index(calls.callee.index());
            }
            counts.push_index(calls.frames.len());
            for &(frame, location) in &calls.frames {
                let known = self.numbers.get(&(frame, location)).copied();
                numbers.push_index(known.unwrap_or(0));
                if known.is_none() {
                    self.numbers.insert((frame, location), self.numbers.len() + 1);
                    places.push_index(frame.library.index() << 2 | frame.kind as usize);
                    addresses.push_next(frame.address, &mut previous_address);
                    locations.push_next(location.raw().into(), &mut previous_location);
                }
            }
        }
        let mut previous = [0; 3];
        for twin in &names.twins {
            let ids = [twin.caller.raw(), twin.callee.raw(), twin.location.raw()];
            for (id, previous) in ids.into_iter().zip(&mut previous) {
                twins.push_next(id.into(), previous);
            }
        }
        columns
    }

    pub fn decode(
        &mut self,
        mut columns: [Cursor; 8],
        stacks: &stacks::History,
        names: &mut Names,
    ) -> Result<(), Malformed> {
        let [callers, callees, counts, numbers, places, addresses, locations, twins] = &mut columns;
        let [mut previous_caller, mut previous_address, mut previous_location] = [0; 3];
        while callers.has_more() {
            let caller = FrameId::from_raw(narrow(callers.next(&mut previous_caller)?)?);
            let callee = match callees.number()?.checked_sub(1) {
                Some(place) => stacks.follower(caller, place).ok_or(UNDEFINED_FRAME)?,
                None => FrameId::from_raw(narrow(callees.number()?)?),
            };
            let mut frames = Vec::new();
            for _ in 0..counts.number()? {
                let mut number = numbers.number()? as usize;
                if number == 0 {
                    let place = places.number()?;
                    let frame = Frame {
                        library: LibraryId::from_raw(narrow(place >> 2)?),
                        address: addresses.next(&mut previous_address)?,
                        kind: kind_in(place),
                    };
                    let location = narrow(locations.next(&mut previous_location)?)?;
                    self.restored.push((frame, LocationId::from_raw(location)));
                    number = self.restored.len();
                }
                let restored = self.restored.get(number - 1);
                frames.push(*restored.ok_or(UNDEFINED_FRAME)?);
            }
            if frames.len() > TailCalls::MAX_FRAMES {
                return Err(Malformed("a chain of tail calls is too long"));
            }
            names.tail_calls.push(TailCalls { caller, callee, frames });
        }
        let [mut caller, mut callee, mut location] = [0; 3];
        while twins.has_more() {
            names.twins.push(Twin {
                caller: FrameId::from_raw(narrow(twins.next(&mut caller)?)?),
                callee: FrameId::from_raw(narrow(twins.next(&mut callee)?)?),
                location: LocationId::from_raw(narrow(twins.next(&mut location)?)?),
            });
        }
        Ok(())
    }
}
