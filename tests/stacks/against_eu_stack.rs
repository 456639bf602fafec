//! Compares the unwinder with that of elfutils, on real programs stopped at random moments.
//! `RPROF_STOPS=2000` makes the comparison longer.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use rprof_address::{FileOffset, LinkAddress, RuntimeAddress};
use rprof_symbols::Binary;
use rprof_unwind::{AddressSpace, End, Module, Piece, Reg, Registers, Walker, WordSize};

use crate::support::{Scratch, have, have_root, wait_until};

struct Mapped {
    start: u64,
    end: u64,
    offset: u64,
    executable: bool,
    path: String,
}

fn mappings(pid: Pid) -> Vec<Mapped> {
    let hex = |text: &str| u64::from_str_radix(text, 16).unwrap();
    let parse = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (start, end) = fields[0].split_once('-').unwrap();
        let path = fields.get(5).unwrap_or(&"").to_string();
        let (offset, executable) = (hex(fields[2]), fields[1].contains('x'));
        Mapped { start: hex(start), end: hex(end), offset, executable, path }
    };
    fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines().map(parse).collect()
}

fn read_memory(pid: Pid, start: u64, end: u64) -> Vec<u8> {
    let mut bytes = vec![0; (end - start) as usize];
    File::open(format!("/proc/{pid}/mem")).unwrap().read_exact_at(&mut bytes, start).unwrap();
    bytes
}

/// Each mapping, what to add to its addresses, and its module.
#[derive(Default)]
struct Code(Vec<(Mapped, u64, Module)>);

impl Code {
    fn update(&mut self, pid: Pid) {
        for mapped in mappings(pid).into_iter().filter(|it| it.executable) {
            let binary = match mapped.path.as_str() {
                _ if self.0.iter().any(|(known, ..)| known.start == mapped.start) => continue,
                "[vdso]" => Binary::from_bytes(read_memory(pid, mapped.start, mapped.end)),
                path if path.starts_with('/') => Binary::from_file(&File::open(path).unwrap()),
                _ => continue,
            };
            let binary = binary.unwrap();
            let linked =
                binary.link_address(FileOffset(mapped.offset), mapped.end - mapped.start).unwrap();
            let shift = linked.0.wrapping_sub(mapped.start);
            self.0.push((mapped, shift, Module::binary(Arc::new(binary))));
        }
    }
}

impl AddressSpace for Code {
    fn module_at(
        &mut self,
        RuntimeAddress(address): RuntimeAddress,
    ) -> Option<(&mut Module, LinkAddress)> {
        let (_, shift, module) =
            self.0.iter_mut().find(|it| (it.0.start..it.0.end).contains(&address))?;
        Some((module, LinkAddress(address.wrapping_add(*shift))))
    }
}

/// Leaves the process stopped.
fn stop(scratch: &Scratch, pid: Pid) -> Registers {
    use Reg::*;
    let values = scratch.run(&format!("./stop {pid}")).stdout;
    let stat = format!("/proc/{pid}/stat");
    wait_until("it stops", || fs::read_to_string(&stat).unwrap().contains(") T "));
    let mut registers = Registers::new(WordSize::Bits64, 0, 0);
    let order = [Ip, Sp, Ax, Bx, Bp, R10, R11, R12, R13, R14, R15];
    for (reg, value) in order.into_iter().zip(values.split_whitespace()) {
        registers.set(reg, value.parse().unwrap());
    }
    registers
}

#[allow(clippy::print_stdout, reason = "the count is a figure of the benchmarks")]
fn compare(tools: &[&str], command: &str) {
    // eu-stack is no ancestor of the program, and many systems then want root.
    if !have(&["eu-stack"]) || !have(tools) || !have_root() {
        return;
    }
    let stops = std::env::var("RPROF_STOPS").map_or(40, |stops| stops.parse().unwrap());
    let scratch = Scratch::new();
    scratch.run("cc $W/stacks/stop.c -o stop");
    let mut program = scratch.start(command);
    program.read_line();
    let pid = Pid::from_raw(program.pid() as i32);
    let (mut code, mut walker, mut compared) = (Code::default(), Walker::new(true), 0);
    for round in 0..stops {
        std::thread::sleep(std::time::Duration::from_micros(500 + round * 379 % 2000));
        let registers = stop(&scratch, pid);
        code.update(pid);
        let sp = registers.sp();
        let stack = mappings(pid).into_iter().find(|it| (it.start..it.end).contains(&sp)).unwrap();
        let bytes = read_memory(pid, sp, stack.end);
        let end = walker.walk(&registers, &[Piece { address: sp, bytes: &bytes }], &mut code);
        let ours: Vec<_> = walker.frames().iter().map(|frame| frame.address).collect();

        let theirs = scratch.try_run(&format!("eu-stack -q -n 0 -1 -p {pid}"));
        let address = |line: &str| u64::from_str_radix(line.split_once("0x")?.1.trim(), 16).ok();
        assert_eq!(end, End::Outermost);
        if theirs.code == Some(0) {
            assert_eq!(ours, theirs.stdout.lines().filter_map(address).collect::<Vec<_>>());
            compared += 1;
        }
        program.signal(Signal::SIGCONT);
    }
    assert!(compared * 10 >= stops * 9, "eu-stack finished only {compared} of {stops} stacks");
    println!("{compared} stacks agree");
}

#[test]
fn python() {
    let work =
        "json.loads(json.dumps(sorted(re.findall('[a-z]+', str(dir(re)) * 9), key=str.upper)))";
    compare(&["python3"], &format!("python3 -uc \"import json, re; print()\nwhile 1: {work}\""));
}

#[test]
fn sqlite() {
    let rows = "with recursive n(i) as (select 1 union all select i + 1 from n) select i from n";
    let insert =
        format!("insert or replace into t select i % 50000, hex(randomblob(9)) from ({rows})");
    let schema = "create table t(a primary key, b); create index by_b on t(b)";
    compare(&["sqlite3"], &format!("sqlite3 :memory: '.shell echo' '{schema}' '{insert}'"));
}
