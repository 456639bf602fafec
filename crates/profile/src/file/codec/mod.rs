//! Records to columns and back. Each module keeps the two directions of one record side by side.

mod activity;
mod branches;
mod call_counts;
mod callees;
mod frames;
mod leaves;
mod names;
mod samples;
mod stacks;
mod timed_calls;
mod waits;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Malformed;
use super::chunk::Kind;
use super::columns::{Column, Cursor};
use crate::{Frame, Record, Stack};

/// What earlier records said. Writer and reader keep the same, and predict new values from it.
#[derive(Default)]
pub struct Codec {
    /// Only decoding knows the older format.
    is_format_1: bool,
    frames: frames::History,
    /// They are stored with the next stacks, which tell what they are near.
    waiting_frames: Vec<Frame>,
    stacks: stacks::History,
    leaves: leaves::Leaves,
    names: names::History,
    samples: samples::History,
}

type Chunk = (Kind, Vec<Column>);

impl Codec {
    pub fn for_reading(version: u32) -> Self {
        Self { is_format_1: version == 1, ..Self::default() }
    }

    pub fn encode(&mut self, record: &Record) -> Vec<Chunk> {
        vec![match record {
            Record::Run(run) => (Kind::Run, to_json(run)),
            Record::Status(status) => (Kind::Status, to_json(status)),
            Record::Events(events) => (Kind::Events, to_json(events)),
            Record::Threads(threads) => (Kind::Threads, to_json(threads)),
            Record::Libraries(libraries) => (Kind::Libraries, to_json(libraries)),
            Record::Frames(frames) => {
                self.waiting_frames.extend(frames);
                return Vec::new();
            }
            Record::Stacks(stacks) => self.encode_stacks(stacks),
            Record::Samples(samples) => (Kind::Samples, self.samples.encode(samples, &self.leaves)),
            Record::Calls(calls) => (Kind::Calls, call_counts::encode(calls)),
            Record::Processes(processes) => (Kind::Processes, to_json(processes)),
            Record::TimedCalls(calls) => (Kind::TimedCalls, timed_calls::encode(calls)),
            Record::Activity(stretches) => (Kind::Activity, activity::encode(stretches)),
            Record::Waits(waits) => (Kind::Waits, waits::encode(waits)),
            Record::PartBoundary(boundary) => (Kind::PartBoundary, to_json(boundary)),
            Record::BranchStacks(stacks) => (Kind::BranchStacks, branches::encode_stacks(stacks)),
            Record::Names(_) | Record::Branches(_) if !self.waiting_frames.is_empty() => {
                return [self.encode_stacks(&[])].into_iter().chain(self.encode(record)).collect();
            }
            Record::Branches(branches) => (Kind::Branches, branches::encode(branches)),
            Record::Names(names) => {
                (Kind::Names, self.names.encode(names, &self.frames.frames, &self.stacks))
            }
        }]
    }

    fn encode_stacks(&mut self, stacks: &[Stack]) -> Chunk {
        let (columns, neighbours) = self.stacks.encode(stacks);
        let frames = self.frames.encode(&std::mem::take(&mut self.waiting_frames), &neighbours);
        self.leaves.extend(stacks, &self.frames.frames);
        (Kind::Stacks, columns.into_iter().chain(frames).collect())
    }

    pub fn decode(&mut self, kind: Kind, payload: &[u8]) -> Result<Vec<Record>, Malformed> {
        Ok(vec![match kind {
            Kind::Run => Record::Run(from_json(payload)?),
            Kind::Status => Record::Status(from_json(payload)?),
            Kind::Events => Record::Events(from_json(payload)?),
            Kind::Threads => Record::Threads(from_json(payload)?),
            Kind::Libraries => Record::Libraries(from_json(payload)?),
            Kind::Stacks => {
                let [stacks @ .., a, b, c] = Cursor::split::<8>(payload)?;
                // Each new frame has a byte or more in the first of its columns.
                let most_frames = self.frames.frames.len() + a.0.len();
                let (stacks, neighbours) = self.stacks.decode(stacks, most_frames)?;
                let frames = self.frames.decode([a, b, c], &neighbours)?;
                self.leaves.extend(&stacks, &self.frames.frames);
                return Ok(vec![Record::Frames(frames), Record::Stacks(stacks)]);
            }
            Kind::Samples => Record::Samples(samples::decode(
                payload,
                (!self.is_format_1).then_some(&self.leaves),
            )?),
            Kind::Calls if self.is_format_1 => {
                let samples = samples::decode(payload, None)?.into_iter();
                Record::Calls(samples.map(call_counts::from_format_1).collect())
            }
            Kind::Calls => Record::Calls(call_counts::decode(payload)?),
            Kind::Processes => Record::Processes(from_json(payload)?),
            Kind::TimedCalls => Record::TimedCalls(timed_calls::decode(payload)?),
            Kind::Activity => Record::Activity(activity::decode(payload)?),
            Kind::Waits => Record::Waits(waits::decode(payload)?),
            Kind::PartBoundary => Record::PartBoundary(from_json(payload)?),
            Kind::Branches => Record::Branches(branches::decode(payload)?),
            Kind::BranchStacks => Record::BranchStacks(branches::decode_stacks(payload)?),
            Kind::Names => {
                Record::Names(self.names.decode(payload, &self.frames.frames, &self.stacks)?)
            }
        }])
    }
}

fn to_json(value: &impl Serialize) -> Vec<Column> {
    vec![Column { bytes: serde_json::to_vec(value).expect("the model has no maps") }]
}

fn from_json<T: DeserializeOwned>(payload: &[u8]) -> Result<T, Malformed> {
    let [json] = Cursor::split(payload)?;
    serde_json::from_slice(json.0).map_err(|error| {
        log::debug!("cannot read a chunk as {}: {error}", std::any::type_name::<T>());
        Malformed("its JSON is not understood")
    })
}
