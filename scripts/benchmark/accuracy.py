"""The shares that each profiler gives programs whose answer is known, at its own default rate."""

import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median

from harness import ORDINARY_USER, ROOT, prepare, print_table
from profilers import Profiler, rprof

KNOWN = ROOT / "tests/workloads/shares/known.c"


CASES = {
    "Threads of 0.5 ms beside their parent": "threads 500 1000",
    "Only threads of 0.5 ms": "only_threads 500 2000",
    "Processes of 0.5 ms beside their parent": "processes 500 1000",
    "A shell loop of commands of 1 ms": "shell 500 1000",
    "Two threads of 0.9 ms after each 20 ms": "rare_threads 900 60",
    "300 runnable threads of 0.75 ms": "crowd 750 300",
    "1,000 runnable threads of 4 ms": "crowd 4000 1000",
    "A rhythm of 1/999 s": "rhythm_in_thread 1001001 2000",
    "A rhythm of 1 ms": "rhythm_in_thread 1000000 2000",
    "A timer loop of 1 ms": "timer 500 2000",
    "Half on a stack of 4 MiB": "deep 100000 8",
    "Half in the kernel": "kernel 5000 150",
}


def worst_error(profiler: Profiler, user: list[str], case: str, folder: Path) -> float:
    """Of the function that is furthest from its share of the program's CPU time, in points."""
    (folder / profiler.file).unlink(missing_ok=True)
    # In a session of its own, as a command in a terminal is.
    command = ["setsid", "-w", *user, *profiler.launch, "./known", *case.split()]
    output = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    truth: Counter[str] = Counter()
    for name, time in map(str.split, output.splitlines()):
        truth[name] += int(time)
    found: Counter[str] = Counter()
    for names, weight in profiler.stacks(folder / profiler.file):
        functions = {name.replace("[kernel, not sampled]", "in_kernel") for name in names}
        found.update(dict.fromkeys(functions | {"total"}, weight))
    total = max(found["total"], 1)
    errors = (
        found[name] / total - truth[name] / truth["total"]
        for name in truth.keys() - {"total", "paused"}
    )
    return 100 * max(map(abs, errors))


def run(executable: str, peers: list[Profiler], run_count: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        prepare(f"cc -O2 -g -pthread {KNOWN} -o known", folder)
        ours = rprof(str(shutil.copy(executable, folder / "rprof")))
        columns = {"rprof": (ours, []), "rprof, ordinary user": (ours, ORDINARY_USER)}
        columns |= {peer.name: (peer, []) for peer in peers}
        rows = {}
        for title, case in CASES.items():
            errors = [
                [worst_error(*column, case, folder) for _ in range(run_count)]
                for column in columns.values()
            ]
            rows[title] = [f"{median(runs):.1f} ({max(runs):.1f})" for runs in errors]
    print_table("Error, points: median (worst)", list(columns), rows)
