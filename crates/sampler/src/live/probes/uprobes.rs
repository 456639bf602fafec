//! Probes beyond the debug registers. They take root, and Linux 6.10.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd, RawFd};

use nix::errno::Errno;
use perf_event_open_sys::bindings::PERF_COUNT_SW_BPF_OUTPUT;
use rprof_address::{FileOffset, RuntimeAddress};
use rprof_symbols::FileIdentity;
use rustc_hash::{FxHashMap, FxHashSet};

use super::events;
use super::request::{Need, Probe};
use crate::Mapping;
use crate::live::now;
use crate::live::rings::Rings;
use crate::sys::bpf::assembler::{Assembler, Helper, Reg};
use crate::sys::bpf::{BpfMap, uprobes};
use crate::sys::{Counter, EventTarget, process};

/// A program that writes the same record as a breakpoint does.
struct HitProgram {
    program: OwnedFd,
    _array: BpfMap<RawFd>,
    /// Nothing but the program makes them fire.
    events: Vec<(u32, Counter)>,
}

impl HitProgram {
    fn new(needs_stack: bool, rings: &Rings) -> nix::Result<HitProgram> {
        let mut attr = events::hits(needs_stack);
        attr.config = PERF_COUNT_SW_BPF_OUTPUT.into();
        let open = |(cpu, ring)| {
            let event = Counter::open(&attr, EventTarget::Everything, Some(cpu))?;
            event.write_to(ring).map(|()| (cpu, event))
        };
        let events: Vec<_> = rings.by_cpu().map(open).collect::<nix::Result<_>>()?;
        let array = uprobes::perf_event_array(&events)?;

        let mut code = Assembler::default();
        code.set(Reg::R6, Reg::R1);
        code.store(Reg::Frame, -8, 0);
        code.call(Helper::GetSmpProcessorId);
        code.set(Reg::R1, Reg::R6);
        code.set_to_map(Reg::R2, array.as_fd());
        code.set(Reg::R3, Reg::R0);
        code.point(Reg::R4, Reg::Frame, -8);
        code.set(Reg::R5, 0);
        code.call(Helper::PerfEventOutput);
        code.exit(0);
        Ok(HitProgram { program: uprobes::load(&code.code)?, _array: array, events })
    }
}

/// By whether the hits need their stacks.
pub struct Uprobes([HitProgram; 2]);

/// The uprobes of one process. They are tied to files, so they outlast exec.
#[derive(Default)]
pub struct Links {
    links: Vec<Link>,
    /// Since when each has been probed.
    offsets: FxHashMap<Offset, u64>,
}

type Offset = (FileIdentity, FileOffset);

struct Link {
    fd: Option<OwnedFd>,
    offsets: Vec<Offset>,
    need: Need,
}

impl Uprobes {
    pub fn new(rings: &Rings) -> nix::Result<Uprobes> {
        let uprobes = Uprobes([HitProgram::new(false, rings)?, HitProgram::new(true, rings)?]);
        // Until Linux 6.10 a link served only the main thread. The fix began to refuse a negative
        // pid as invalid, before it looks at the file.
        match uprobes::attach(uprobes.0[0].program.as_fd(), u32::MAX, c"/", &[FileOffset(0)]) {
            Err(Errno::EINVAL) => {}
            _ => return Err(Errno::EOPNOTSUPP),
        }
        // A kernel without these links calls everything invalid, and not only this file.
        match uprobes::attach(
            uprobes.0[0].program.as_fd(),
            std::process::id(),
            c"/",
            &[FileOffset(0)],
        ) {
            Err(Errno::EBADF) => Ok(uprobes),
            _ => Err(Errno::EOPNOTSUPP),
        }
    }

    pub fn events(&self) -> impl Iterator<Item = &Counter> {
        self.0.iter().flat_map(|program| &program.events).map(|(_, event)| event)
    }

    /// Each probe comes with its mapping. Returns the addresses that the kernel refused.
    pub fn attach(
        &self,
        pid: u32,
        links: &mut Links,
        probes: &[(Probe, &Mapping)],
        need: Need,
    ) -> Vec<RuntimeAddress> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &(probe, mapping) in probes {
            let group = groups.entry((mapping.start, mapping.end, probe.needs_stack)).or_default();
            group.push((probe.address, file_offset(probe, mapping)));
        }
        let mut refused = Vec::new();
        for ((start, end, needs_stack), group) in groups {
            let file = CString::new(format!("/proc/{pid}/map_files/{start:x}-{end:x}"));
            let file = file.expect("it has no NUL");
            let program = self.0[usize::from(needs_stack)].program.as_fd();
            // The kernel refuses a whole list for one instruction that it cannot step over.
            let mut lists = vec![&group[..]];
            while let Some(list) = lists.pop() {
                let offsets: Vec<FileOffset> =
                    list.iter().map(|(_, (_, offset))| *offset).collect();
                match uprobes::attach(program, pid, &file, &offsets) {
                    Ok(fd) => {
                        let offsets = Vec::from_iter(list.iter().map(|(_, it)| it.clone()));
                        links.offsets.extend(offsets.iter().map(|it| (it.clone(), now())));
                        links.links.push(Link { fd: Some(fd), offsets, need });
                    }
                    Err(Errno::ESRCH | Errno::ENOENT) => {}
                    Err(Errno::EMFILE) => refused.extend(list.iter().map(|it| it.0)),
                    Err(_) if list.len() > 1 => lists.extend(list.chunks(list.len().div_ceil(2))),
                    Err(_) => refused.push(list[0].0),
                }
            }
        }
        refused
    }
}

impl Links {
    pub fn needs(&self) -> impl Iterator<Item = Need> {
        self.links.iter().map(|link| link.need)
    }

    pub fn since(&self, probe: Probe, mapping: &Mapping) -> Option<u64> {
        self.offsets.get(&file_offset(probe, mapping)).copied()
    }

    /// Closes those that have any other probe. An essential one stays, for when its file is mapped again.
    pub fn withdraw_all_but(&mut self, wanted: &[(Probe, &Mapping)]) {
        let wanted =
            FxHashSet::from_iter(wanted.iter().map(|&(it, mapping)| file_offset(it, mapping)));
        let is_unwanted = |link: &mut Link| {
            link.need != Need::Essential && !link.offsets.iter().all(|it| wanted.contains(it))
        };
        for link in self.links.extract_if(.., is_unwanted) {
            link.offsets.iter().for_each(|offset| _ = self.offsets.remove(offset));
        }
    }
}

/// Closing it waits for tens of milliseconds.
impl Drop for Link {
    fn drop(&mut self) {
        let fd = self.fd.take();
        process::own_thread("unlink").spawn(|| drop(fd)).ok();
    }
}

fn file_offset(probe: Probe, mapping: &Mapping) -> Offset {
    (mapping.identity.clone(), mapping.offset_of(probe.address))
}
