"""What it costs the target to have its switches, waits and calls recorded."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from harness import ORDINARY_USER, prepare, print_table

# The workload, and the flag that records it.
CASES = {
    "A sleep": ("sleeps", "--off-cpu"),
    "A turn of two threads": ("turns", "--off-cpu"),
    "The same on one CPU": ("pinned", "--off-cpu"),
    "A call": ("calls", "--time-calls=timed"),
}


def microseconds(record: list[str], workload: str, folder: Path) -> float:
    for earlier in folder.glob("rprof.data*"):
        earlier.unlink()
    command = [*record, "./switching", workload]
    return float(subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout)


def switch_costs(folder: Path, run_count: int) -> list[str]:
    """rprof always asks for PERF_RECORD_SWITCH, so only perf can show what that alone costs."""
    perf = ["perf", "record", "-e", "dummy", "-o", "perf.data"]
    recorders = [perf, [*perf, "--switch-events"]]
    runs = [[microseconds(it, "pinned", folder) for it in recorders] for _ in range(run_count)]
    return [f"{median(costs):.1f}" for costs in zip(*runs)]


def run(executable: str, run_count: int) -> None:
    columns = ["Alone", "record", "With the flag"]
    users: list[list[str]] = [[]]
    if os.geteuid() == 0:
        columns.append("The same, ordinary user")
        users.append(ORDINARY_USER)
    rows = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        prepare("cc -O2 -pthread $W/switching.c -o switching", folder)
        record = [str(shutil.copy(executable, folder)), "record"]
        for title, (workload, flag) in CASES.items():
            recorders = [[], record, *([*user, *record, flag] for user in users)]
            runs = [
                [microseconds(it, workload, folder) for it in recorders] for _ in range(run_count)
            ]
            rows[f"{title}, `{flag}`"] = [f"{median(costs):.1f}" for costs in zip(*runs)]
        switch = switch_costs(folder, run_count)
    print_table("The target's CPU time for each, us", columns, rows)
    print_table("Under perf, us", ["No records", "Switch records"], {"A switch": switch})
