//! Functions, files, lines and inlined calls, address by address beside the `addr2line` crate's.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use gimli::{Dwarf, EndianSlice, LittleEndian};
use object::read::elf::ElfFile64;
use object::{CompressionFormat, Object, ObjectSection, ObjectSymbol, SymbolKind};
use rprof_symbols::{Binary, SymbolSource};

use crate::Session;

const CXX: &str = r#"
    #include <algorithm>
    #include <map>
    #include <stdexcept>
    #include <vector>
    namespace app { namespace {
        struct Tally {
            std::map<int, long> counts;
            Tally(int first) { add(first); }
            void add(int key) { if (++counts[key % 7] > 99) throw std::range_error("full"); }
        };
    } }
    int main(int count, char **words) {
        std::vector<int> all(words[0], words[0] + count);
        std::sort(all.begin(), all.end(), [&](int a, int b) { return a % count < b % count; });
        app::Tally tally(count);
        try { for (int key : all) tally.add(key); } catch (std::exception &) { return 1; }
        return tally.counts.size();
    }"#;

const RUST: &str = r#"
    fn main() {
        let mut counts = std::collections::BTreeMap::<String, usize>::new();
        std::env::args().for_each(|word| *counts.entry(word).or_default() += 1);
        println!("{counts:?}");
    }"#;

/// One function of an inline chain.
#[derive(Debug)]
struct Level {
    name: String,
    file: Option<PathBuf>,
    line: u32,
}

fn expanded(elf: &ElfFile64<object::LittleEndian>, name: &str) -> Vec<u8> {
    let Some(section) = elf.section_by_name(name) else { return Vec::new() };
    let (section, mut bytes) = (section.compressed_data().unwrap(), Vec::new());
    match section.format {
        CompressionFormat::None => return section.data.to_vec(),
        CompressionFormat::Zlib => {
            flate2::read::ZlibDecoder::new(section.data).read_to_end(&mut bytes)
        }
        _ => zstd::Decoder::new(section.data).unwrap().read_to_end(&mut bytes),
    }
    .unwrap();
    bytes
}

/// Compares about `count` addresses of `binary`, whose DWARF is in `debug`.
fn compare(binary: &Path, debug: &Path, count: u64) {
    let bytes = fs::read(debug).unwrap();
    let elf = ElfFile64::parse(&bytes[..]).unwrap();
    let sections = gimli::DwarfSections::load(|id| Ok::<_, ()>(expanded(&elf, id.name()))).unwrap();
    let dwarf: Dwarf<_> = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
    let context = addr2line::Context::from_dwarf(dwarf).unwrap();
    let text = elf.section_by_name(".text").unwrap();
    let step = (text.size() / count) as usize | 1;
    let addresses = Vec::from_iter((text.address()..text.address() + text.size()).step_by(step));
    let mut symbols: HashMap<&str, Vec<u64>> = HashMap::new();
    for symbol in elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text) {
        let name = symbol.name().unwrap().split('@').next().unwrap();
        symbols.entry(name).or_default().push(symbol.address());
    }
    let starts = |level: &Level| symbols.get(&*level.name).into_iter().flatten();

    let (path, binary) = (binary.into(), Binary::from_file(&File::open(binary).unwrap()).unwrap());
    let mut session =
        Session::new(SymbolSource::Binary { binary: Arc::new(binary), path, process: None });
    session.name(addresses.iter().copied());
    let profile = &session.profile;

    let (mut compared, mut inlined, mut differences) = (0, 0, Vec::new());
    for (frame, &address) in profile.frames.indices().zip(&addresses) {
        let ours = Vec::from_iter(profile.locations_of(frame).map(|location| Level {
            name: profile.functions[location.function].symbol.clone().unwrap_or_default(),
            file: location.file.map(|file| PathBuf::from(&profile.files[file])),
            line: location.line,
        }));
        let mut frames = context.find_frames(address).skip_all_loads().unwrap();
        let mut theirs = Vec::from_iter(std::iter::from_fn(|| {
            let addr2line::Frame { function, location, .. } = frames.next().unwrap()?;
            Some(Level {
                name: function.map(|it| it.raw_name().unwrap().into_owned()).unwrap_or_default(),
                file: location.as_ref().and_then(|it| it.file).map(PathBuf::from),
                line: location.and_then(|it| it.line).unwrap_or(0),
            })
        }));
        // Folded code belongs to no one function.
        let is_folded = ours.last().is_some_and(|outer| outer.name.contains(" | "));
        // A line table also covers the padding between functions.
        let is_padding = ours.is_empty() && theirs.iter().all(|level| level.name.is_empty());
        if theirs.is_empty() || is_folded || is_padding {
            continue;
        }
        // gcc's call of a function's own second half is no level of ours.
        if ours.len() < theirs.len() {
            theirs.dedup_by(|outer, inner| outer.name == inner.name);
        }
        let agree = |(ours, theirs): (&Level, &Level)| {
            let is_alias = || starts(ours).any(|start| starts(theirs).any(|other| other == start));
            ours.line == theirs.line
                && is_same_file(ours.file.as_deref(), theirs.file.as_deref())
                && (is_same_name(&ours.name, &theirs.name) || is_alias())
        };
        if ours.len() != theirs.len() || !ours.iter().zip(&theirs).all(agree) {
            differences.push(format!("{address:#x}\n  ours   {ours:?}\n  theirs {theirs:?}"));
        }
        compared += 1;
        inlined += usize::from(ours.len() > 1);
    }
    let first = differences[..differences.len().min(8)].join("\n");
    assert!(differences.is_empty(), "{} of {compared} differ:\n{first}", differences.len());
    assert!(compared > addresses.len() / 2 && inlined > compared / 20, "{compared}, {inlined}");
}

/// Ours has no `.` and `..`.
fn is_same_file(ours: Option<&Path>, theirs: Option<&Path>) -> bool {
    let Some((ours, theirs)) = ours.zip(theirs) else { return ours == theirs };
    let after_dots =
        theirs.iter().rev().take_while(|part| *part != "..").filter(|part| *part != ".");
    after_dots.zip(ours.iter().rev()).all(|(theirs, ours)| theirs == ours)
}

/// Ours is qualified where DWARF has no linkage name, is not glibc's hidden `__GI_` alias, and is
/// one for all variants of a constructor or destructor. `addr2line` has none for some assembly.
fn is_same_name(ours: &str, theirs: &str) -> bool {
    let unified = |name: &str| {
        let variants = ["C1", "C2", "C4", "D0", "D1", "D2", "D4"];
        variants.iter().fold(name.to_owned(), |name, variant| name.replace(variant, &variant[..1]))
    };
    ours == theirs
        || theirs.is_empty()
        || ours.strip_suffix(theirs).is_some_and(|qualifiers| qualifiers.ends_with("::"))
        || theirs.strip_prefix("__GI_") == Some(ours)
        || unified(ours) == unified(theirs)
}

fn skip(missing: &str) {
    assert!(std::env::var_os("CI").is_none(), "{missing} is not installed");
    let line = format!("SKIPPED against_addr2line: {missing} is not installed\n");
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

fn compare_compiled(command: &str, name: &str, source: &str) {
    let directory = tempfile::tempdir().unwrap();
    let (input, program) = (directory.path().join(name), directory.path().join("program"));
    fs::write(&input, source).unwrap();
    let (compiler, flags) = command.split_once(' ').unwrap();
    let status =
        Command::new(compiler).args(flags.split(' ')).arg(input).arg("-o").arg(&program).status();
    let Ok(status) = status else { return skip(compiler) };
    assert!(status.success());
    compare(&program, &program, 20_000);
}

#[test]
fn gcc() {
    compare_compiled("g++ -O2 -gdwarf-4", "a.cc", CXX);
    compare_compiled("g++ -O2 -gdwarf-5 -gz", "a.cc", CXX);
}

#[test]
fn clang() {
    compare_compiled("clang++ -O2 -gdwarf-4", "a.cc", CXX);
    compare_compiled("clang++ -O2 -gdwarf-5 -ffunction-sections -Wl,--gc-sections", "a.cc", CXX);
}

#[test]
fn rust() {
    compare_compiled("rustc -O -g", "a.rs", RUST);
}

#[test]
fn libc_with_its_debug_file() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let libc = maps.split_whitespace().find(|word| word.ends_with("/libc.so.6"));
    let Some(libc) = libc.map(Path::new) else { return skip("glibc") };
    let id = Binary::from_file(&File::open(libc).unwrap()).unwrap().build_id().unwrap().to_string();
    let debug = PathBuf::from(format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]));
    if !debug.exists() {
        return skip("libc's debug file");
    }
    compare(libc, &debug, 20_000);
}
