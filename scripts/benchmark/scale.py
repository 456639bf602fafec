"""Every command on recordings from tiny to huge."""

import tempfile
import time
from pathlib import Path

from harness import Process, attach, prepare, print_table

EACH_FAULT = "-e page-faults -c 1 --call-graph fp -m 64M"

# The flags of `record`, and the program.
INPUTS = {
    "Tiny": (EACH_FAULT, "./varied 100"),
    "1 million samples": (EACH_FAULT, "./varied 1000000"),
    "10 million samples": (EACH_FAULT, "./varied 10000000"),
    "5,000 processes": ("-F 4000", "sh -c 'for i in $(seq 5000); do /bin/ls; done'"),
}

FORMATS = ["callgrind", "folded", "flamegraph", "dot", "pprof", "firefox", "html"]
COMMANDS = [
    "report",
    "report --json",
    "annotate",
    "script",
    "diff rprof.data rprof.data",
    "merge rprof.data rprof.data",
    *(f"convert --{name}" for name in FORMATS),
]


def cell(seconds: float, megabytes: float) -> str:
    return f"{seconds:.2f} s, {megabytes:,.0f} MB"


def run(executable: str) -> None:
    rows: dict[str, list[str]] = {name: [] for name in ["File", "record (CPU time)", *COMMANDS]}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prepare("cc -O1 -g -fno-omit-frame-pointer $W/varied.c -o varied", folder)
        for flags, program in INPUTS.values():
            target, recorder = attach([executable, "record", *flags.split(), "-p"], program, folder)
            target.finish()
            cpu, memory = recorder.finish()
            rows["record (CPU time)"].append(cell(cpu / 1e3, memory))
            rows["File"].append(f"{(folder / 'rprof.data').stat().st_size / 1e3:,.0f} kB")
            for command in COMMANDS:
                start = time.perf_counter()
                _, memory = Process([executable, *command.split()], folder).finish()
                rows[command].append(cell(time.perf_counter() - start, memory))
    print_table("Command", list(INPUTS), rows)
