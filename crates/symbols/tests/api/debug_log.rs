//! Each fallback is logged once, with its cause.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use rprof_symbols::{Binary, SymbolSource};

use crate::Session;

struct Lines(Mutex<Vec<String>>);

impl log::Log for Lines {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

/// Builds `lib.so` in a new directory by `script`, and fills the section `damaged` from its 12th
/// byte on. Then names its code in batches, and checks that one line of the log has all of `words`.
fn assert_logged(script: &str, damaged: Option<&str>, words: &[&str]) {
    static LINES: Lines = Lines(Mutex::new(Vec::new()));
    log::set_logger(&LINES).ok();
    log::set_max_level(log::LevelFilter::Debug);

    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("a.c"), "int f(int x) { return x * N; }").unwrap();
    let script = script.replace("cc ", "cc -g -shared -Wl,--build-id a.c ");
    let status = Command::new("sh").args(["-ec", &script]).current_dir(&directory).status();
    assert!(status.unwrap().success());
    let path = directory.path().canonicalize().unwrap().join("lib.so");
    let code = damage(&path, damaged);

    let binary = Arc::new(Binary::from_file(&File::open(&path).unwrap()).unwrap());
    let mut session = Session::new(SymbolSource::Binary { binary, path, process: None });
    for address in code {
        session.name([address]);
    }
    // Other tests log too.
    let ours = directory.path().file_name().unwrap().to_str().unwrap();
    let lines =
        Vec::from_iter(LINES.0.lock().unwrap().iter().filter(|it| it.contains(ours)).cloned());
    let matching = lines.iter().filter(|line| words.iter().all(|word| line.contains(word)));
    assert_eq!(matching.count(), 1, "{words:?} in {lines:#?}");
}

/// Returns the addresses of `.text`.
fn damage(path: &Path, section: Option<&str>) -> std::ops::Range<u64> {
    let mut bytes = fs::read(path).unwrap();
    let elf = ElfFile64::<LittleEndian>::parse(&bytes[..]).unwrap();
    let text = elf.section_by_name(".text").unwrap();
    let code = text.address()..text.address() + text.size();
    if let Some(name) = section {
        let (offset, size) = elf.section_by_name(name).unwrap().file_range().unwrap();
        bytes[offset as usize..][12..size as usize].fill(0xff);
        fs::write(path, bytes).unwrap();
    }
    code
}

#[test]
fn a_debug_file_that_is_rejected() {
    let stripped = "cc -DN=3 -s -o lib.so";
    let other = format!("{stripped}; cc -DN=5 -o lib.so.debug");
    assert_logged(&other, None, &["lib.so.debug", "its build id is"]);
    let looped = format!("{stripped}; ln -s lib.so.debug lib.so.debug");
    assert_logged(&looped, None, &["lib.so.debug", "os error 40"]);
    assert_logged("cc -DN=3 -gsplit-dwarf -o lib.so; rm *.dwo", None, &["no .dwo or .dwp"]);
}

#[test]
fn a_damaged_section() {
    assert_logged("cc -DN=3 -o lib.so", Some(".debug_info"), &["DWARF unit 0x0"]);
    assert_logged(
        "cc -DN=3 -g3 -gz -o lib.so",
        Some(".debug_str"),
        &[".debug_str cannot be expanded"],
    );
    assert_logged("cc -DN=3 -s -o lib.so", Some(".eh_frame"), &["damaged CFI"]);
}
