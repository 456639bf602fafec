//! What perf says of a recording: in the features at the end of a file, or in its own records.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::SystemTime;

use perf_event_open_sys::bindings::*;
use rprof_profile::{BuildId, Run};
use rustc_hash::FxHashMap;

use super::Error;
use super::events::Events;
use crate::decode::{Fields, Raw};

mod feature {
    pub const BUILD_ID: u64 = 2;
    pub const HOSTNAME: u64 = 3;
    pub const OS_RELEASE: u64 = 4;
    pub const ARCH: u64 = 6;
    pub const COMMAND_LINE: u64 = 11;
    pub const EVENT_DESC: u64 = 12;
    pub const CLOCK_DATA: u64 = 29;
    pub const DIR_FORMAT: u64 = 24;
}

const RECORD_ATTR: u32 = 64;
const RECORD_BUILD_ID: u32 = 67;
const RECORD_EVENT_UPDATE: u32 = 78;
const RECORD_FEATURE: u32 = 80;

/// The kind of update that gives an event's name.
const UPDATE_NAME: u64 = 2;

/// The flag of a build id that is followed by its length.
const HAS_LENGTH: u32 = 1 << 15;

#[derive(Default)]
pub struct Description {
    pub events: Events,
    /// Its command is perf's own.
    pub run: Run,
    /// The name that the first exec gave its process.
    pub first_exec: Option<String>,
    /// `None` for a path that has had several.
    pub build_ids: FxHashMap<PathBuf, Option<BuildId>>,
    pub kernel_build_id: Option<BuildId>,
    /// Its registers are not those of x86.
    pub is_foreign: bool,
    pub is_finished: bool,
    /// When the file was last written.
    pub written: Option<SystemTime>,
    /// A time of day and the same moment on the samples' clock, in nanoseconds.
    pub clock: Option<(u64, u64)>,
    /// How many features and records made no sense.
    pub damaged: u64,
}

impl Description {
    pub fn wants(number: u64) -> bool {
        use feature::*;
        [BUILD_ID, HOSTNAME, OS_RELEASE, ARCH, COMMAND_LINE, EVENT_DESC, CLOCK_DATA, DIR_FORMAT]
            .contains(&number)
    }

    /// `contents` is `None` if they could not be read.
    pub fn add_feature(&mut self, number: u64, contents: Option<&[u8]>) -> Result<(), Error> {
        if number == feature::DIR_FORMAT {
            return Err(Error::Foreign("from `perf record --threads`"));
        }
        let read = contents.and_then(|contents| self.feature(number, Fields(contents)));
        if read.is_none() {
            log::debug!("perf.data: header feature {number} is damaged");
            self.damaged += 1;
        }
        Ok(())
    }

    fn feature(&mut self, number: u64, mut fields: Fields) -> Option<()> {
        match number {
            feature::BUILD_ID => {
                while let Some(&header) = fields.0.first_chunk() {
                    self.build_id(Raw(fields.bytes(Raw::length(header))?))?;
                }
            }
            feature::HOSTNAME => self.run.host = string(&mut fields)?,
            feature::OS_RELEASE => self.run.kernel = string(&mut fields)?,
            feature::ARCH => self.is_foreign = !string(&mut fields)?.contains("86"),
            feature::COMMAND_LINE => {
                let words = (0..fields.u32()?).map(|_| string(&mut fields));
                self.run.command = words.collect::<Option<_>>()?;
            }
            feature::EVENT_DESC => {
                let (count, attr_size) = (fields.u32()?, fields.u32()?);
                for index in 0..count as usize {
                    fields.bytes(attr_size as usize)?;
                    let (ids, name) = (fields.u32()?, string(&mut fields)?);
                    let id = fields.words(ids as usize)?.first().copied().map(u64::from_le_bytes);
                    self.events
                        .name(id.and_then(|id| self.events.index_of(id)).unwrap_or(index), name);
                }
            }
            feature::CLOCK_DATA => self.clock = Some((fields.skip(1)?.u64()?, fields.u64()?)),
            _ => {}
        }
        Some(())
    }

    /// Takes one of perf's own records.
    pub fn learn(&mut self, record: Raw) -> Result<(), Error> {
        let Some((kind, _, mut fields)) = record.open() else { return Ok(()) };
        let read = match kind {
            RECORD_FEATURE => return self.add_feature(fields.u64().unwrap_or(0), Some(fields.0)),
            RECORD_ATTR => self.attr(fields),
            RECORD_BUILD_ID => self.build_id(record),
            RECORD_EVENT_UPDATE => self.update(fields),
            _ => Some(()),
        };
        self.damaged += u64::from(read.is_none());
        Ok(())
    }

    fn attr(&mut self, mut fields: Fields) -> Option<()> {
        let size = Fields(fields.0.get(4..)?).u32()?.max(PERF_ATTR_SIZE_VER0);
        self.events.add(fields.bytes(size as usize)?, fields.0)
    }

    fn update(&mut self, mut fields: Fields) -> Option<()> {
        if let (UPDATE_NAME, id) = (fields.u64()?, fields.u64()?) {
            let name = fields.text()?.to_string_lossy().into_owned();
            self.events.name(self.events.index_of(id)?, name);
        }
        Some(())
    }

    fn build_id(&mut self, record: Raw) -> Option<()> {
        let (_, flags, mut fields) = record.open()?;
        let (_pid, mut id, length) = (fields.u32()?, fields.bytes(20)?, fields.u32()? & 0xff);
        if flags & HAS_LENGTH != 0 {
            id = id.get(..length as usize)?;
        }
        // Before there was a length, the ids of 16 and 8 bytes were padded.
        while let Some(shorter) = id.strip_suffix(&[0; 4]).filter(|_| flags & HAS_LENGTH == 0) {
            id = shorter;
        }
        let (id, path) = (Some(BuildId(id.to_vec())), fields.text()?.to_bytes());
        match flags & PERF_RECORD_MISC_CPUMODE_MASK {
            PERF_RECORD_MISC_USER => {
                let known = self.build_ids.entry(OsStr::from_bytes(path).into());
                known.or_insert(id.clone()).take_if(|known| Some(&*known) != id.as_ref());
            }
            // It goes by the name of its vmlinux, if perf found one.
            PERF_RECORD_MISC_KERNEL if is_kernel(path) => self.kernel_build_id = id,
            _ => {}
        }
        Some(())
    }
}

fn is_kernel(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    name.starts_with(b"[kernel.kallsyms]") || name.starts_with(b"vmlinux")
}

fn string(fields: &mut Fields) -> Option<String> {
    let length = fields.u32()?;
    Some(Fields(fields.bytes(length as usize)?).text()?.to_string_lossy().into_owned())
}
