//! Single-steps `branches.c`, and writes the perf.data that a CPU with an LBR would have given.

use std::collections::{BTreeMap, HashMap};
use std::fs;

use crate::support::Scratch;

const DEPTH: usize = 16;

/// `PERF_SAMPLE_BRANCH_*`.
pub const ANY: u64 = 1 << 3;
pub const ANY_CALL: u64 = 1 << 4;
const USER_CALL_STACK_WITH_INDEX: u64 = 1 | 1 << 11 | 1 << 17;

const TASK: u64 = 7 << 32 | 7;
const EVENT_ID: u64 = 5;
const PERF_CONTEXT_USER: u64 = -512_i64 as u64;

/// An instruction that ran.
pub struct Step {
    pub address: u64,
    mnemonic: String,
    /// Where it led, if it is a taken branch.
    target: Option<u64>,
}

pub struct Trace<'s> {
    scratch: &'s Scratch,
    pub steps: Vec<Step>,
}

pub fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap()
}

impl<'s> Trace<'s> {
    pub fn new(scratch: &'s Scratch, flags: &str) -> Self {
        scratch.run(&format!(
            "cc {flags} -g -static -nostdlib -fno-stack-protector -fcf-protection=none \
             -Wl,--build-id=0x0102030405060708 $W/perf/branches.c -o branches && \
             cc $W/perf/step.c -o step"
        ));
        let listing = scratch.run("objdump -d --no-show-raw-insn branches").stdout;
        let code: BTreeMap<u64, &str> = (listing.lines())
            .filter_map(|line| line.split_once(":\t"))
            .map(|(address, text)| (hex(address), text.split(' ').next().unwrap()))
            .collect();
        let addresses = Vec::from_iter(scratch.run("./step ./branches").stdout.lines().map(hex));
        let steps = addresses.array_windows().map(|&[address, next]| {
            let follows = code.range(address + 1..).next().is_some_and(|it| *it.0 == next);
            let target = (!follows || code[&address] == "jmp").then_some(next);
            Step { address, mnemonic: code[&address].to_owned(), target }
        });
        Trace { scratch, steps: steps.collect() }
    }

    /// Samples `event` with a `period`. An instruction takes two cycles, and a taken branch is
    /// mispredicted if it was not taken the time before.
    pub fn record(&self, event: &str, period: u64, filter: u64) {
        let (mut file, mut count) = (self.header(event, filter), 0);
        // With these before and after the program, each of its branches is in as many samples.
        let padding = [u64::MAX - 1, u64::MAX - 1, 2];
        let mut lbr = vec![padding; DEPTH];
        let (mut cycles, mut was_taken) = (0, HashMap::new());
        let mut sample = |lbr: &[[u64; 3]], ip| {
            let entries = lbr.iter().rev().take(DEPTH).flatten().copied();
            let time = file.len() as u64 * 1000;
            file.extend(record(
                9,
                2,
                [ip, TASK, time, period, 0, DEPTH as u64].into_iter().chain(entries),
                "",
            ));
        };
        for Step { address, mnemonic, target } in &self.steps {
            cycles += 2;
            let is_predicted = was_taken.insert(address, target.is_some()) != Some(false);
            if let Some(target) = target.filter(|_| filter == ANY || mnemonic.starts_with("call")) {
                lbr.push([
                    *address,
                    target,
                    std::mem::take(&mut cycles) << 4 | 1 << u8::from(is_predicted),
                ]);
            }
            count += match event {
                "cycles" => 2,
                "instructions" => 1,
                "branches" => u64::from(target.is_some() || mnemonic.starts_with('j')),
                _ => u64::from(target.is_some()),
            };
            if count >= period {
                count -= period;
                sample(&lbr, *address);
            }
        }
        for _ in 1..if period == 1 { DEPTH } else { 0 } {
            lbr.push(padding);
            sample(&lbr, self.steps[0].address);
        }
        fs::write(self.scratch.path("perf.data"), file).unwrap();
    }

    /// As `perf record --call-graph lbr`, with a sample at each instruction.
    pub fn record_call_stacks(&self) {
        let (mut file, mut calls) = (self.header("cycles", USER_CALL_STACK_WITH_INDEX), Vec::new());
        for (time, Step { address, mnemonic, target }) in (1..).zip(&self.steps) {
            // The kernel's own walk follows whatever the frame pointer's register holds.
            let chain = [3, PERF_CONTEXT_USER, *address, address + 1];
            let fields = [[*address, TASK, time, 1], chain].concat().into_iter();
            let entries = calls.iter().rev().flatten().copied();
            if !calls.is_empty() {
                file.extend(record(9, 2, fields.chain([calls.len() as u64, 0]).chain(entries), ""));
            }
            if mnemonic.starts_with("call") {
                calls.push([*address, target.unwrap(), 0]);
            } else if mnemonic.starts_with("ret") {
                calls.pop();
            }
        }
        fs::write(self.scratch.path("perf.data"), file).unwrap();
    }

    /// The pipe form: an attribute, its name, and the program's mapping.
    fn header(&self, event: &str, filter: u64) -> Vec<u8> {
        const IP_TID_TIME_CALLCHAIN_PERIOD_BRANCH_STACK: u64 = 0x927;
        let generic = [("cycles", 0), ("instructions", 1), ("branches", 4)];
        let (kind, config) =
            generic.iter().find(|it| it.0 == event).map_or((4, 0x20c4), |it| (0, it.1));
        let fields = IP_TID_TIME_CALLCHAIN_PERIOD_BRANCH_STACK;
        let attr = [80 << 32 | kind, config, 1, fields, 0, 0, 0, 0, 0, filter, EVENT_ID];
        let mapping =
            [TASK, 0x40_0000, 0x10_0000, 0, 0x0403_0201_0000_0008, 0x0807_0605, 0, 2 << 32 | 5];
        let path = self.scratch.path("branches");
        [
            b"PERFILE2\x10\0\0\0\0\0\0\0".to_vec(),
            record(64, 0, attr, ""),
            record(78, 0, [2, EVENT_ID], event),
            record(10, 2 | 1 << 14, mapping, path.to_str().unwrap()),
        ]
        .concat()
    }
}

fn record(kind: u64, misc: u64, words: impl IntoIterator<Item = u64>, text: &str) -> Vec<u8> {
    let mut body = Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes).chain(text.bytes()));
    body.resize((body.len() + usize::from(!text.is_empty())).next_multiple_of(8), 0);
    [&(kind | misc << 32 | (body.len() as u64 + 8) << 48).to_le_bytes()[..], &body].concat()
}
