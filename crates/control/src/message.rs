//! What clients and recordings say to each other. On the socket, each message is a line of JSON.

use std::io::{self, BufRead, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Which recording this is. It greets each client with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecorderIdentity {
    /// The pid of rprof itself.
    pub recorder: u32,
    /// The processes that it launched or attached to.
    pub pids: Vec<u32>,
    pub command: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Status,
    Dump { hint: Option<String> },
    Zero,
    Pause,
    Resume,
    Stop,
}

/// It is given once the command has taken effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Done,
    /// The paths of the files.
    Wrote(Vec<String>),
    Status(Status),
    Failed(String),
}

/// Costs are those since the latest dump or zeroing, and have one number for each of `events`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub paused: bool,
    pub milliseconds: u64,
    /// In milliseconds. Costs from before then are left out.
    #[serde(default)]
    pub segment_start: u64,
    pub samples: u64,
    pub lost: u64,
    pub dumps: u32,
    /// Single words.
    pub events: Vec<String>,
    /// The living threads that have been sampled or are blocked.
    pub threads: Vec<ThreadStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadStatus {
    pub tid: u32,
    pub name: String,
    pub costs: Vec<u64>,
    #[serde(default)]
    pub is_blocked: bool,
    /// Where it is blocked, or else that of its latest sample. Outermost first.
    pub stack: Vec<StackEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackEntry {
    pub function: String,
    /// `FILE:LINE`.
    pub source: Option<String>,
    /// Of all samples that came through this entry and the ones before it.
    pub costs: Vec<u64>,
}

pub(crate) fn send(mut out: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    out.write_all(&line)
}

/// Refuses a message of more than `limit` bytes.
pub(crate) fn receive<T: DeserializeOwned>(input: impl BufRead, limit: u64) -> io::Result<T> {
    let mut line = Vec::new();
    match Read::take(input, limit).read_until(b'\n', &mut line)? {
        0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it hung up")),
        _ => Ok(serde_json::from_slice(&line)?),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    #[test]
    fn an_endless_or_deep_message_is_refused() {
        for byte in [b' ', b'['] {
            let input = io::BufReader::new(io::repeat(byte));
            assert!(receive::<Command>(input, 1 << 16).is_err());
        }
    }

    proptest! {
        #[test]
        fn a_command_arrives_whole_or_not_at_all(hint: Option<String>, end: Index, flip: (Index, u8)) {
            let (command, mut line) = (Command::Dump { hint }, Vec::new());
            send(&mut line, &command).unwrap();
            prop_assert_eq!(receive::<Command>(&line[..], 1 << 16).unwrap(), command);
            prop_assert!(receive::<Command>(&line[..end.index(line.len() - 1)], 1 << 16).is_err());
            *flip.0.get_mut(&mut line) = flip.1;
            let damaged = receive(&line[..], 1 << 16);
            prop_assert!(matches!(damaged, Err(_) | Ok(Command::Dump { .. })), "{:?}", damaged);
        }
    }
}
