"""Runs rprof beside perf and samply, and prints medians and ratios as Markdown.

Usage: python3 scripts/benchmark [--runs N] [--rprof FILE] [PROGRAM...]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from profilers import PEERS, Profiler, rprof
from programs import PROGRAMS, WORKLOADS, Program

ROOT = Path(__file__).resolve().parents[2]

# Long enough for any of them to attach. They are idle for the rest of it.
ATTACH_SECONDS = 1.5


@dataclass
class Result:
    cpu_ms: float
    answer_ms: float
    file_kb: float
    memory_mb: float
    whole_percent: float


COSTS = {
    "cpu_ms": "Profiler CPU, ms",
    "answer_ms": "Stop to report, ms",
    "file_kb": "File, kB",
    "memory_mb": "Peak memory, MB",
}


class Process:
    """A quiet command in a folder, which is also its home, so that it finds no cache."""

    def __init__(self, command: list[str], folder: Path, at_home: bool = True) -> None:
        home = {"HOME": str(folder), "DEBUGINFOD_URLS": ""} if at_home else {}
        self.command = command
        self.child = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | home | {"W": str(WORKLOADS)},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def finish(self) -> tuple[float, float]:
        """Its CPU time in milliseconds, and its peak memory in megabytes."""
        _, status, usage = os.wait4(self.child.pid, 0)
        self.child.returncode = os.waitstatus_to_exitcode(status)
        if self.child.returncode:
            sys.exit(f"{' '.join(self.command)} failed with status {self.child.returncode}")
        return (usage.ru_utime + usage.ru_stime) * 1e3, usage.ru_maxrss / 1e3


def measure(program: Program, profiler: Profiler, folder: Path, judge: bool) -> Result:
    """Attaches before the program starts, so that its CPU time is apart from the profiler's."""
    Process(["sh", "-c", program.prepare], folder, at_home=False).finish()
    target = Process(["sh", "-c", f"read _; exec {program.command}"], folder)
    recorder = Process([*profiler.record, str(target.child.pid)], folder)
    time.sleep(ATTACH_SECONDS)
    assert target.child.stdin
    target.child.stdin.close()
    Process(["sh", "-c", program.client], folder).finish()
    target.finish()
    stopped = time.perf_counter()
    usages = [recorder.finish()]
    if profiler.report:
        usages.append(Process(profiler.report, folder).finish())
    result = Result(
        cpu_ms=sum(cpu for cpu, _ in usages),
        answer_ms=(time.perf_counter() - stopped) * 1e3,
        file_kb=(folder / profiler.file).stat().st_size / 1e3,
        memory_mb=max(memory for _, memory in usages),
        whole_percent=whole_percent(profiler, folder) if judge else 0,
    )
    Path(f"/tmp/perf-{target.child.pid}.map").unlink(missing_ok=True)
    return result


def whole_percent(profiler: Profiler, folder: Path) -> float:
    """In a process of its own, since later children would inherit this one's peak memory."""
    if os.fork() == 0:
        try:
            (folder / "whole").write_text(str(100 * profiler.whole_share(folder)))
        finally:
            os._exit(0)
    os.wait()
    return float((folder / "whole").read_text())


def print_table(title: str, columns: list[str], rows: dict[str, list[str]]) -> None:
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


def print_results(names: list[str], results: dict[str, list[list[Result]]]) -> None:
    for field, title in COSTS.items():
        rows = {}
        for program, runs_by_profiler in results.items():
            costs = [median(getattr(run, field) for run in runs) for runs in runs_by_profiler]
            ratios = [f"{cost / costs[0]:,.1f}x" for cost in costs[1:]]
            rows[program] = [f"{cost:,.0f}" for cost in costs] + ratios
        print_table(title, names + [f"{peer} / rprof" for peer in names[1:]], rows)
    shares = {
        program: [f"{runs[0].whole_percent:.1f}" for runs in runs_by_profiler]
        for program, runs_by_profiler in results.items()
    }
    print_table("Whole stacks, %", names, shares)


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs rprof beside perf and samply.")
    parser.add_argument("programs", nargs="*", help=", ".join(it.name for it in PROGRAMS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--rprof", type=Path, help="default: a release build of this checkout")
    arguments = parser.parse_args()
    if not arguments.rprof:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    executable = (arguments.rprof or ROOT / "target/release/rprof").resolve()

    profilers = [rprof(str(executable)), *(peer for peer in PEERS if shutil.which(peer.name))]
    results: dict[str, list[list[Result]]] = {}
    for program in PROGRAMS:
        if arguments.programs and program.name not in arguments.programs:
            continue
        if not program.is_installed():
            print(f"skipping {program.name}: {program.tool} is not installed", file=sys.stderr)
            continue
        results[program.name] = [[] for _ in profilers]
        # They take turns, so that a change in the machine's load hits all alike.
        for run in range(arguments.runs):
            for profiler, runs in zip(profilers, results[program.name]):
                print(f"{program.name} under {profiler.name}, run {run + 1}", file=sys.stderr)
                with tempfile.TemporaryDirectory() as folder:
                    runs.append(measure(program, profiler, Path(folder), judge=run == 0))
    print_results([profiler.name for profiler in profilers], results)


main()
