//! rprof's recordings. Hardly any change to a file would get past its checksums and zstd, so the
//! mutator changes one column, and writes the file anew.

#![no_main]

use std::io::Write;

use libfuzzer_sys::{fuzz_mutator, fuzzer_mutate};

const FILE_HEADER_SIZE: usize = 12;

/// How many bytes a column may gain in one mutation.
const GROWTH: usize = 64;

rprof_fuzz::target!(read);

fn read(input: &[u8]) {
    if let Ok(loaded) = rprof_profile::file::read(input) {
        rprof_fuzz::report(loaded.profile);
    }
}

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    match mutate(&data[..size], seed as usize).filter(|file| file.len() <= max_size) {
        Some(file) => {
            data[..file.len()].copy_from_slice(&file);
            file.len()
        }
        None => fuzzer_mutate(data, size, max_size),
    }
});

#[derive(Clone)]
struct Chunk {
    kind: u8,
    columns: Vec<Vec<u8>>,
}

/// `None` leaves the file to libFuzzer, which damages the frames around the columns.
fn mutate(file: &[u8], mut seed: usize) -> Option<Vec<u8>> {
    let mut below = |limit: usize| {
        let choice = seed.checked_rem(limit);
        seed /= limit.max(1);
        choice
    };
    let (header, rest) = file.split_at_checked(FILE_HEADER_SIZE)?;
    let mut chunks = read_chunks(rest)?;
    let index = below(chunks.len())?;
    match below(32)? {
        0 => return None,
        1 => drop(chunks.remove(index)),
        2 => chunks.insert(below(chunks.len())?, chunks[index].clone()),
        3 => chunks[index].kind = below(32)? as u8,
        _ => {
            let columns = &mut chunks[index].columns;
            let column = below(columns.len()).map(|index| &mut columns[index])?;
            let size = column.len();
            column.resize(size + GROWTH, 0);
            let size = fuzzer_mutate(column, size, size + GROWTH);
            column.truncate(size);
        }
    }
    Some(header.iter().copied().chain(chunks.iter().flat_map(write_chunk)).collect())
}

fn read_chunks(mut bytes: &[u8]) -> Option<Vec<Chunk>> {
    let mut chunks = Vec::new();
    // In a seed, the chunks with text continue one frame.
    let mut text = zstd::stream::write::Decoder::new(Vec::new()).ok()?;
    while let Some((&[kind, a, b, c, d, ..], rest)) = bytes.split_first_chunk::<9>() {
        let payload;
        (payload, bytes) = rest.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)?;
        let expanded = zstd::decode_all(payload).ok().or_else(|| {
            text.write_all(payload).and_then(|()| text.flush()).ok()?;
            Some(std::mem::take(text.get_mut()))
        })?;
        let mut rest = &expanded[..];
        let columns = std::iter::from_fn(|| {
            let length = leb128::read::unsigned(&mut rest).ok()?;
            rest.split_off(..length as usize).map(<[u8]>::to_vec)
        });
        chunks.push(Chunk { kind, columns: columns.collect() });
    }
    Some(chunks)
}

fn write_chunk(Chunk { kind, columns }: &Chunk) -> Vec<u8> {
    let mut expanded = Vec::new();
    for column in columns {
        leb128::write::unsigned(&mut expanded, column.len() as u64).unwrap();
        expanded.extend(column);
    }
    let payload = zstd::bulk::compress(&expanded, zstd::zstd_safe::min_c_level()).unwrap();
    let checksum = crc32fast::hash(&[&[*kind], &payload[..]].concat());
    let length = payload.len() as u32;
    [&[*kind][..], &length.to_le_bytes(), &checksum.to_le_bytes(), &payload].concat()
}
