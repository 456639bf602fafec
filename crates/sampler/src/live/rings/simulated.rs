//! A file stands in for each ring, and a test writes to it as the kernel would.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use nix::sys::memfd::{MFdFlags, memfd_create};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::Rings;
use super::mapping::{SIDE_BAND_RECORDS, SIDE_BAND_SIZES, best_size};
use super::reader::RecordSizes;
use crate::decode::Raw;
use crate::live::Options;
use crate::live::events::plan::EventPlan;
use crate::sys::{PAGE, Ring};

pub struct Kernel {
    file: File,
    size: u64,
    head: u64,
}

impl Kernel {
    /// Writes a record that begins with `used`, and leaves its room up to `last_word` as it is.
    /// Returns false if it does not fit.
    pub fn write(&mut self, used: &[u8], last_word: u64) -> bool {
        let length = Raw::length(*used.first_chunk().unwrap()) as u64;
        let mut tail = [0; 8];
        self.file
            .read_exact_at(&mut tail, offset_of!(perf_event_mmap_page, data_tail) as u64)
            .unwrap();
        if self.head + length > u64::from_le_bytes(tail) + self.size {
            return false;
        }
        self.put(self.head, used);
        self.head += length;
        self.put(self.head - 8, &last_word.to_le_bytes());
        let at = offset_of!(perf_event_mmap_page, data_head) as u64;
        self.file.write_all_at(&self.head.to_le_bytes(), at).unwrap();
        true
    }

    fn put(&self, position: u64, bytes: &[u8]) {
        let offset = position % self.size;
        let (first, rest) = bytes.split_at(bytes.len().min((self.size - offset) as usize));
        self.file.write_all_at(first, PAGE as u64 + offset).unwrap();
        self.file.write_all_at(rest, PAGE as u64).unwrap();
    }
}

impl Rings {
    pub(super) fn simulated(cpus: u32, size: usize, sizes: RecordSizes) -> (Rings, Vec<Kernel>) {
        let mut rings = Rings::of(cpus as usize).unwrap();
        let kernels = rings.add_simulated(size, sizes);
        (rings, kernels)
    }

    /// Those that a machine with so many CPUs would get in place of these.
    pub fn for_cpus(&self, cpus: u32, options: &Options, plan: &EventPlan) -> (Rings, Vec<Kernel>) {
        let size = best_size(cpus as usize, options, plan);
        let (mut rings, kernels) = Rings::simulated(cpus, size, self.rings[0].reader.shared.sizes);
        rings.add_simulated(SIDE_BAND_SIZES[0], SIDE_BAND_RECORDS);
        rings.assign_contents();
        (rings, kernels)
    }

    pub(super) fn add_simulated(&mut self, size: usize, sizes: RecordSizes) -> Vec<Kernel> {
        Vec::from_iter((0..self.cpus as u32).map(|cpu| {
            let file = File::from(memfd_create("ring", MFdFlags::MFD_CLOEXEC).unwrap());
            file.set_len((PAGE + size) as u64).unwrap();
            self.push(cpu, Ring::map(file.try_clone().unwrap(), size).unwrap(), sizes);
            Kernel { file, size: size as u64, head: 0 }
        }))
    }
}
