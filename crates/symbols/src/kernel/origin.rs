//! Which kernel the addresses are from, and so which list of symbols fits them.

use std::io;
use std::path::PathBuf;

use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::NoteIterator;
use rprof_profile::BuildId;

use super::kallsyms::Kallsyms;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum KernelOrigin {
    #[default]
    Running,
    /// `anchor` is a symbol, such as `_text`, and the address that it had then. It is 0 if the
    /// recorder was not allowed to see it.
    Recorded {
        build_id: BuildId,
        anchor: Option<(String, u64)>,
    },
    Unknown,
}

impl KernelOrigin {
    /// The kernel's symbols, and what to add to an address to find it among them. A kernel is
    /// loaded at another address with each boot.
    pub(super) fn symbols(&self) -> io::Result<(Kallsyms, u64)> {
        const RUNNING: &str = "/proc/kallsyms";
        let fail = |why: &str| Err(io::Error::other(why));
        let open = |path| {
            let mut symbols = Kallsyms::open(path)?;
            let hidden = || io::Error::other("kallsyms hides its addresses");
            symbols.shows_addresses().then_some(symbols).ok_or_else(hidden)
        };
        let (build_id, anchor) = match self {
            KernelOrigin::Running => return Ok((open(RUNNING.into())?, 0)),
            KernelOrigin::Recorded { build_id, anchor } => (build_id, anchor),
            KernelOrigin::Unknown => return fail("the recording does not say which kernel ran"),
        };
        let in_cache =
            |home: PathBuf| home.join(format!(".debug/[kernel.kallsyms]/{build_id}/kallsyms"));
        let mut symbols = match std::env::home_dir().map(in_cache).map(open) {
            Some(Ok(cached)) => cached,
            _ if running_build_id().as_ref() == Some(build_id) => open(RUNNING.into())?,
            _ => return fail("another kernel is running, and ~/.debug lacks the recorded one"),
        };
        let shift = match anchor {
            Some((_, 0)) => return fail("the kernel's address was hidden from perf"),
            Some((name, then)) => match symbols.address_of_marker(name) {
                Some(now) => now.wrapping_sub(*then),
                None => return fail(&format!("kallsyms lacks {name}")),
            },
            None => 0,
        };
        Ok((symbols, shift))
    }
}

fn running_build_id() -> Option<BuildId> {
    let notes = std::fs::read("/sys/kernel/notes").ok()?;
    crate::elf::build_id(
        NoteIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, 4, &notes).ok()?,
    )
}
