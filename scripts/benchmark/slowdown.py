"""How much more CPU time a target takes while it is sampled."""

import shutil
import tempfile
from pathlib import Path
from statistics import median

from harness import Process, attach, prepare, print_table, shell
from profilers import FREQUENCY, Profiler, rprof
from programs import CARGO_BUILD

# Each does a fixed amount of work.
TARGETS = {
    "A parallel release build": f"{CARGO_BUILD} --release -p gimli -p object -p zlib-rs",
    "A shell loop of 2,000 commands": "sh -c 'for i in $(seq 2000); do /bin/true; done'",
    "Work on a stack of 128 KiB": "./fixed 128",
    "Work on a stack of 7.6 MiB": "./fixed 7800",
    "Two threads that take turns": "./fixed turns",
}


def cpu_ms(record: list[str], command: str, folder: Path) -> float:
    shutil.rmtree(folder / "built", ignore_errors=True)
    if not record:
        return Process(shell(f"exec {command}"), folder).finish()[0]
    target, recorder = attach(record, command, folder)
    time = target.finish()[0]
    recorder.finish()
    return time


def run(executable: str, peers: list[Profiler], chosen: list[str], run_count: int) -> None:
    recorders = {
        "Alone": [],
        "rprof, 999 Hz": [executable, "record", "-p"],
        "rprof": rprof(executable).record,
    }
    recorders |= {peer.name: peer.record for peer in peers}
    rows = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prepare("cc -O2 -pthread $W/fixed.c -o fixed", folder)
        for title, command in TARGETS.items():
            if chosen and not any(word in title for word in chosen):
                continue
            runs = [
                [cpu_ms(it, command, folder) for it in recorders.values()] for _ in range(run_count)
            ]
            alone, *others = map(median, zip(*runs))
            rows[title] = [f"{alone:,.0f} ms", *(f"{time / alone - 1:+.1%}" for time in others)]
    print_table(f"CPU time, at {FREQUENCY} Hz unless stated", list(recorders), rows)
