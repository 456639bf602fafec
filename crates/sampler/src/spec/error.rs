//! What is wrong with the spelling of an event, and what may have been meant.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("there is no {kind} named {name:?}{}", advice(.name, .meant))]
    Unknown { kind: &'static str, name: String, meant: Option<String> },
    #[error("cannot read the event {text:?}: {reason}")]
    Malformed { text: String, reason: String },
    #[error(
        "there is no event named {0:?} unless it is a tracepoint, and those cannot be listed: run \
         rprof as root, after `mount -t tracefs none /sys/kernel/tracing` if that is empty"
    )]
    NoTracing(String),
}

fn advice(name: &str, meant: &Option<String>) -> String {
    match meant {
        Some(meant) => format!("; did you mean {meant:?}?"),
        None if name.contains('.') => "; rprof has no tables of vendors' events, so give its \
                                       code, as in cpu/event=0xd1,umask=0x20/, which \
                                       `perf list --details` prints"
            .to_owned(),
        None => "; `rprof list` shows what this machine has".to_owned(),
    }
}

impl Error {
    pub(super) fn unknown(
        kind: &'static str,
        name: &str,
        known: impl IntoIterator<Item = String>,
    ) -> Error {
        Error::Unknown { kind, name: name.to_owned(), meant: closest(name, known) }
    }

    pub(super) fn malformed(text: &str, reason: impl Into<String>) -> Error {
        Error::Malformed { text: text.to_owned(), reason: reason.into() }
    }
}

/// The name that the fewest slips of the hand lead from, if they are few.
pub(super) fn closest(name: &str, known: impl IntoIterator<Item = String>) -> Option<String> {
    let name = name.to_lowercase();
    let allowed = 1 + name.len() / 5;
    let near = known.into_iter().filter(|known| known.len().abs_diff(name.len()) <= allowed);
    let slips = near.map(|known| (strsim::osa_distance(&name, &known.to_lowercase()), known));
    slips.min().filter(|&(slips, _)| slips <= allowed).map(|(_, known)| known)
}
