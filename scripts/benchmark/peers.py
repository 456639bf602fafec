"""rprof beside perf and samply, on real programs."""

import os
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness import Process, attach, prepare, print_table
from profilers import PEERS, Profiler, rprof
from programs import PROGRAMS, Program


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


def measure(program: Program, profiler: Profiler, folder: Path, judge: bool) -> Result:
    prepare(program.prepare, folder)
    target, recorder = attach(profiler.record, program.command, folder)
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


def compare(executable: str, chosen: list[str], run_count: int) -> None:
    profilers = [rprof(executable), *(peer for peer in PEERS if shutil.which(peer.name))]
    results: dict[str, list[list[Result]]] = {}
    for program in PROGRAMS:
        if chosen and program.name not in chosen:
            continue
        if not program.is_installed():
            print(f"skipping {program.name}: {program.tool} is not installed", file=sys.stderr)
            continue
        results[program.name] = [[] for _ in profilers]
        # They take turns, so that a change in the machine's load hits all alike.
        for run in range(run_count):
            for profiler, runs in zip(profilers, results[program.name]):
                print(f"{program.name} under {profiler.name}, run {run + 1}", file=sys.stderr)
                with tempfile.TemporaryDirectory() as folder:
                    runs.append(measure(program, profiler, Path(folder), judge=run == 0))
    print_results([profiler.name for profiler in profilers], results)
