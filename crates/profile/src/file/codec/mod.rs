//! Records to columns and back. Each module keeps the two directions of one record side by side.

mod frames;
mod names;
mod samples;
mod stacks;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Malformed;
use super::chunk::Kind;
use super::columns::{Column, Cursor};
use crate::{Frame, FrameId, IndexVec, Record};

/// What earlier records said. Writer and reader keep the same, and predict new values from it.
#[derive(Default)]
pub struct Codec {
    frames: IndexVec<FrameId, Frame>,
    stacks: stacks::History,
    names: names::History,
    samples: samples::History,
    calls: samples::History,
}

impl Codec {
    pub fn encode(&mut self, record: &Record) -> (Kind, Vec<Column>) {
        match record {
            Record::Run(run) => (Kind::Run, to_json(run)),
            Record::Status(status) => (Kind::Status, to_json(status)),
            Record::Events(events) => (Kind::Events, to_json(events)),
            Record::Threads(threads) => (Kind::Threads, to_json(threads)),
            Record::Libraries(libraries) => (Kind::Libraries, to_json(libraries)),
            Record::Frames(frames) => {
                self.frames.extend(frames.iter().copied());
                (Kind::Frames, frames::encode(frames))
            }
            Record::Stacks(stacks) => (Kind::Stacks, self.stacks.encode(stacks)),
            Record::Samples(samples) => (Kind::Samples, self.samples.encode(samples)),
            Record::Calls(calls) => (Kind::Calls, self.calls.encode(calls)),
            Record::Edge(edge) => (Kind::Edge, to_json(edge)),
            Record::Names(names) => (Kind::Names, self.names.encode(names, &self.frames)),
        }
    }

    pub fn decode(&mut self, kind: Kind, payload: &[u8]) -> Result<Record, Malformed> {
        Ok(match kind {
            Kind::Run => Record::Run(from_json(payload)?),
            Kind::Status => Record::Status(from_json(payload)?),
            Kind::Events => Record::Events(from_json(payload)?),
            Kind::Threads => Record::Threads(from_json(payload)?),
            Kind::Libraries => Record::Libraries(from_json(payload)?),
            Kind::Frames => {
                let frames = frames::decode(payload)?;
                self.frames.extend(frames.iter().copied());
                Record::Frames(frames)
            }
            Kind::Stacks => Record::Stacks(self.stacks.decode(payload, self.frames.len())?),
            Kind::Samples => Record::Samples(samples::decode(payload)?),
            Kind::Calls => Record::Calls(samples::decode(payload)?),
            Kind::Edge => Record::Edge(from_json(payload)?),
            Kind::Names => Record::Names(self.names.decode(payload, &self.frames)?),
        })
    }
}

fn to_json(value: &impl Serialize) -> Vec<Column> {
    vec![Column { bytes: serde_json::to_vec(value).expect("the model has no maps") }]
}

fn from_json<T: DeserializeOwned>(payload: &[u8]) -> Result<T, Malformed> {
    let [json] = Cursor::split(payload)?;
    serde_json::from_slice(json.0).map_err(|_| Malformed("its JSON is not understood"))
}
