"""How much more CPU time a target takes while it is sampled."""

import os
import shutil
import tempfile
from pathlib import Path
from statistics import median

from harness import attach, prepare, print_table
from profilers import FREQUENCY, PEERS, rprof
from programs import WORKLOADS

ROOT = WORKLOADS.parents[2]

# Each does a fixed amount of work.
TARGETS = {
    "A parallel release build": "cargo build --release --offline --target-dir built"
    f" --manifest-path {ROOT}/Cargo.toml -p gimli -p object -p zlib-rs",
    "A shell loop of 2,000 commands": "sh -c 'for i in $(seq 2000); do /bin/true; done'",
    "Work on a stack of 128 KiB": "./fixed 128",
    "Work on a stack of 7.6 MiB": "./fixed 7800",
    "Two threads that take turns": "./fixed turns",
}


def cpu_ms(record: list[str], command: str, folder: Path) -> float:
    shutil.rmtree(folder / "built", ignore_errors=True)
    target, recorder = attach(record, f"env HOME={os.environ['HOME']} {command}", folder)
    time = target.finish()[0]
    recorder.finish()
    return time


def run(executable: str, run_count: int) -> None:
    recorders = {
        "Alone": ["true"],
        "rprof, 999 Hz": [executable, "record", "-p"],
        "rprof": rprof(executable).record,
    }
    recorders |= {peer.name: peer.record for peer in PEERS if shutil.which(peer.name)}
    rows = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prepare("cc -O2 -pthread $W/fixed.c -o fixed", folder)
        for title, command in TARGETS.items():
            runs = [
                [cpu_ms(it, command, folder) for it in recorders.values()] for _ in range(run_count)
            ]
            alone, *others = map(median, zip(*runs))
            rows[title] = [f"{alone:,.0f} ms", *(f"{time / alone - 1:+.1%}" for time in others)]
    print_table(f"CPU time, at {FREQUENCY} Hz unless stated", list(recorders), rows)
