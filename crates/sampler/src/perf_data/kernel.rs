//! Where the recorded kernel and its modules were.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use rprof_profile::{BuildId, Library, LibraryId, LibraryKind, Profile};
use rprof_symbols::{FileIdentity, KernelOrigin};

use crate::Mapping;
use crate::decode::Raw;

#[derive(Default)]
pub struct Kernel {
    pub build_id: Option<BuildId>,
    anchor: Option<(String, u64)>,
    core: Range<u64>,
    /// By start: the end, and the library.
    modules: BTreeMap<u64, (u64, Library, Option<LibraryId>)>,
}

impl Kernel {
    /// Takes one of the mappings that perf makes up for the kernel.
    pub fn map(&mut self, mapping: Mapping) {
        let path = mapping.path.to_string_lossy();
        if let Some(symbol) = path.strip_prefix("[kernel.kallsyms]") {
            self.anchor = Some((symbol.to_owned(), mapping.offset.0));
            // It is empty if perf was not allowed to see the kernel's addresses.
            let is_known = mapping.start < mapping.end;
            self.core = if is_known { mapping.start.0..mapping.end.0 } else { 0..u64::MAX };
            if let FileIdentity::BuildId(id) = mapping.identity {
                self.build_id = Some(id);
            }
        } else {
            self.add_module(module_name(&mapping.path), mapping.start.0..mapping.end.0);
        }
    }

    /// Takes the record of code that the kernel has made, such as a BPF program.
    pub fn add_symbol(&mut self, record: Raw) -> Option<()> {
        let (_, _, mut fields) = record.open()?;
        let (start, length, _kind_and_flags) = (fields.u64()?, fields.u32()?, fields.u32()?);
        let name = fields.text()?.to_string_lossy().into_owned();
        self.add_module(name, start..start.checked_add(length.into())?);
        Some(())
    }

    fn add_module(&mut self, name: String, Range { start, end }: Range<u64>) {
        self.modules.insert(start, (end, Library::new(name, LibraryKind::Kernel, None), None));
    }

    pub fn origin(&self) -> KernelOrigin {
        match (self.build_id.clone(), self.anchor.clone()) {
            (Some(build_id), anchor @ Some(_)) => KernelOrigin::Recorded { build_id, anchor },
            _ => KernelOrigin::Unknown,
        }
    }

    /// Makes each module a library of its own, so that its cost shows even without its symbols.
    pub fn set_modules_apart(mut self, profile: &mut Profile) {
        let kind = |profile: &Profile, kind| profile.libraries.position(|it| it.kind == kind);
        let Some(whole) = kind(profile, LibraryKind::Kernel) else { return };
        let mut nowhere = kind(profile, LibraryKind::Unmapped);
        for id in profile.frames.indices() {
            let (frame, location) = (profile.frames[id], profile.frame_locations[id]);
            let library = match self.modules.range_mut(..=frame.address).next_back() {
                _ if frame.library != whole => continue,
                Some((_, (end, module, library))) if frame.address < *end => {
                    module.names = profile.libraries[whole].names;
                    *library.get_or_insert_with(|| profile.libraries.push(module.clone()))
                }
                _ if location.is_some() || self.core.contains(&frame.address) => continue,
                // A precise sample can have the kernel's mode and the program's address.
                _ => *nowhere.get_or_insert_with(|| {
                    profile.libraries.push(Library::new("[unknown]", LibraryKind::Unmapped, None))
                }),
            };
            profile.frames[id].library = library;
            if let Some(location) = location {
                profile.functions[profile.locations[location].function].library = library;
            }
        }
    }
}

/// `/lib/modules/…/snd-hda.ko.xz` is `[snd_hda]`, as in the kernel's list of symbols.
fn module_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match name.split_once(".ko") {
        Some((stem, _)) => format!("[{}]", stem.replace('-', "_")),
        None => name.into_owned(),
    }
}
