//! ELF files that are sound, damaged, or changed while in use.

use std::fs::{self, File};
use std::ops::Range;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use proptest::prelude::*;
use proptest::sample::Index;
use rprof_address::{FileOffset, LinkAddress};
use rprof_symbols::{Binary, Error, SymbolSource};
use rprof_unwind::Image;

use crate::Session;

const SOURCE: &str = "
    int puts(const char *);
    static inline int twice(int x) { return puts(\"\") + 2 * x; }
    int NAME(int x) { return x > 1 ? twice(NAME(x - 1)) * twice(x) : 1; }";

/// Built by the C compiler that Cargo links with.
fn library(flags: &str) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("a.c"), SOURCE).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args("-O2 -g -fPIC -shared a.c".split(' ')).args(flags.split(' '));
    assert!(compiler.current_dir(&directory).status().unwrap().success());
    fs::read(directory.path().join("a.out")).unwrap()
}

fn code_of(bytes: &[u8]) -> Range<u64> {
    let file = ElfFile64::<LittleEndian>::parse(bytes).unwrap();
    let [first, last] = [".plt", ".text"].map(|name| file.section_by_name(name).unwrap());
    first.address()..last.address() + last.size()
}

fn session(binary: Arc<Binary>) -> Session {
    Session::new(SymbolSource::Binary { binary, path: "/nowhere".into(), process: None })
}

#[test]
fn other_files_are_not_elf() {
    for bytes in [&b""[..], b"\x7fEL", &[0; 4096]] {
        assert!(matches!(Binary::from_bytes(bytes.to_vec()), Err(Error::NotElf)));
    }
}

#[test]
fn the_bias_is_that_of_the_code_even_where_segments_share_a_page() {
    // As lld lays out a small file: read-only data, code and data, all in the first two pages.
    let segments = [(4, 0, 0x600), (5, 0x600, 0xb00), (6, 0x1100, 0xe00)];
    let mut bytes = library("-DNAME=first");
    bytes[56] = segments.len() as u8;
    for (index, (flags, offset, size)) in (0u64..).zip(segments) {
        let address = offset + 0x1000 * index;
        let fields = [1 | flags << 32, offset, address, address, size, size, 0x1000];
        bytes[64 + 56 * index as usize..][..56]
            .copy_from_slice(fields.map(u64::to_le_bytes).as_flattened());
    }
    let binary = Binary::from_bytes(bytes).unwrap();
    for (offset, len) in [(0, 0x2000), (0, 0x1000), (0x1000, 0x1000)] {
        assert_eq!(
            binary.link_address(FileOffset(offset), len),
            Some(LinkAddress(offset + 0x1000))
        );
    }
    assert_eq!(binary.link_address(FileOffset(0x2000), 0x1000), None);
}

#[test]
fn a_file_that_is_overwritten_gives_no_more_names() {
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let original = library(&format!("-DNAME=first {build_id}"));
        for replacement in [library(&format!("-DNAME=wrong {build_id}")), Vec::new()] {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, &original).unwrap();
            file.as_file().set_modified(std::time::UNIX_EPOCH).unwrap();
            let binary = Arc::new(Binary::from_file(file.as_file()).unwrap());
            let mut session = session(binary.clone());
            session.name(code_of(&original));
            assert!(session.symbols().contains(&Some("first")));

            fs::write(&file, replacement).unwrap();
            // The unwinder's reads, which would raise SIGBUS in the empty file.
            rprof_symbols::install_sigbus_handler();
            let frames = || binary.eh_frame().unwrap().bytes.to_vec();
            std::thread::scope(|scope| scope.spawn(frames).join().unwrap());
            assert!(!binary.is_intact());
            assert_eq!(session.name(code_of(&original)).frames, []);
        }
    }
}

#[test]
fn a_file_that_is_touched_or_deleted_keeps_its_names() {
    let bytes = library("-DNAME=first -Wl,--build-id");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &bytes).unwrap();
    let binary = Binary::from_file(&File::open(&file).unwrap()).unwrap();
    file.as_file().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert!(binary.is_intact());
    drop(file);
    let mut session = session(binary.into());
    session.name(code_of(&bytes));
    assert!(session.symbols().contains(&Some("twice")));
}

/// With DWARF 5, with DWARF 4, and compressed. The segments are packed, so that damage tells.
static SOUND: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
    let packed = "-DNAME=first -Wl,-z,noseparate-code,-z,norelro";
    ["-gdwarf-5", "-gdwarf-4", "-gz"].map(|flag| library(&format!("{packed} {flag}")))
});

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn damage_never_causes_a_panic(
        which in 0..SOUND.len(),
        edits in prop::collection::vec((any::<Index>(), prop_oneof![Just(0), Just(255), any::<u8>()], 1..9usize), 1..12),
        cut in prop::option::weighted(0.1, any::<Index>()),
    ) {
        let mut bytes = SOUND[which].clone();
        let code = code_of(&bytes);
        for (at, byte, count) in edits {
            let at = at.index(bytes.len() - count);
            bytes[at..at + count].fill(byte);
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        if let Ok(binary) = Binary::from_bytes(bytes) {
            binary.link_address(FileOffset(0), 4096);
            binary.code_around(code.start);
            session(binary.into()).name(code.step_by(5).chain([0, u64::MAX]));
        }
    }
}
