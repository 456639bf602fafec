//! The frame around each record.

/// The most that a chunk may hold, compressed or not. A second of recording is far below it.
pub const MAX_SIZE: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Run = 1,
    Events = 2,
    Threads = 3,
    Libraries = 4,
    /// With their new frames.
    Stacks = 5,
    Samples = 6,
    Names = 7,
    Status = 8,
    Calls = 9,
    PartBoundary = 10,
    Branches = 11,
    BranchStacks = 12,
    Processes = 13,
    Activity = 14,
    Waits = 15,
    TimedCalls = 16,
}

impl Kind {
    pub fn from_code(code: u8) -> Option<Kind> {
        use Kind::*;
        let kinds = [
            Run,
            Events,
            Threads,
            Libraries,
            Stacks,
            Samples,
            Names,
            Status,
            Calls,
            PartBoundary,
            Branches,
            BranchStacks,
            Processes,
            Activity,
            Waits,
            TimedCalls,
        ];
        kinds.into_iter().find(|&kind| kind as u8 == code)
    }

    /// Whether later chunks may build on one of this kind.
    pub fn defines(self) -> bool {
        use Kind::*;
        matches!(
            self,
            Run | Events | Threads | Libraries | Stacks | Names | PartBoundary | Branches
        )
    }
}

pub struct Header {
    pub kind: u8,
    pub length: u32,
    checksum: u32,
}

impl Header {
    pub const SIZE: usize = 9;

    pub fn of(kind: u8, payload: &[u8]) -> Header {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&[kind]);
        checksum.update(payload);
        Header { kind, length: payload.len() as u32, checksum: checksum.finalize() }
    }

    pub fn matches(&self, payload: &[u8]) -> bool {
        Header::of(self.kind, payload).checksum == self.checksum
    }

    pub fn with_kind(&self, kind: u8) -> Header {
        Header { kind, ..*self }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [&[self.kind][..], &self.length.to_le_bytes(), &self.checksum.to_le_bytes()].concat()
    }

    pub fn from_bytes([kind, a, b, c, d, checksum @ ..]: [u8; Self::SIZE]) -> Header {
        let length = u32::from_le_bytes([a, b, c, d]);
        Header { kind, length, checksum: u32::from_le_bytes(checksum) }
    }
}
