"""rprof beside perf and samply, on real programs."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median

from harness import Process, RefusedError, attach, prepare, print_table, shell
from profilers import Profiler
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


def measure(
    program: Program, profiler: Profiler, folder: Path, user: list[str], judge: bool
) -> Result:
    target, recorder = attach(profiler.record, program.command, folder, user)
    Process(shell(program.client, user), folder).finish()
    target.finish()
    stopped = time.perf_counter()
    usages = [recorder.finish()]
    if profiler.report:
        usages.append(Process([*user, *profiler.report], folder).finish())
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
    """A profiler that has refused to record has no runs."""
    for field, title in COSTS.items():
        rows = {}
        for program, runs_by_profiler in results.items():
            costs = [
                median(getattr(run, field) for run in runs) if runs else None
                for runs in runs_by_profiler
            ]
            ratios = [f"{cost / costs[0]:,.1f}x" if cost and costs[0] else "" for cost in costs[1:]]
            rows[program] = [f"{cost:,.0f}" if cost else "refuses" for cost in costs] + ratios
        print_table(title, names + [f"{peer} / rprof" for peer in names[1:]], rows)
    shares = {
        program: [f"{runs[0].whole_percent:.1f}" if runs else "refuses" for runs in by_profiler]
        for program, by_profiler in results.items()
    }
    print_table("Whole stacks, %", names, shares)


def take_turns(
    program: Program, profilers: list[Profiler], user: list[str], run_count: int
) -> list[list[Result]]:
    """So that a change in the machine's load hits all alike."""
    results: list[list[Result]] = [[] for _ in profilers]
    with tempfile.TemporaryDirectory() as name:
        prepared = Path(name)
        prepared.chmod(0o777)
        prepare(program.prepare, prepared, user)
        for run, (profiler, runs) in product(range(run_count), zip(profilers, results)):
            print(f"{program.name} under {profiler.name}, run {run + 1}", file=sys.stderr)
            with tempfile.TemporaryDirectory() as folder:
                subprocess.run(["cp", "-aT", prepared, folder], check=True)
                try:
                    runs.append(measure(program, profiler, Path(folder), user, judge=run == 0))
                except RefusedError as error:
                    print(error, file=sys.stderr)
    return results


def compare(profilers: list[Profiler], chosen: list[str], user: list[str], run_count: int) -> None:
    results = {}
    for program in PROGRAMS:
        if chosen and program.name not in chosen:
            continue
        if program.is_installed(user):
            results[program.name] = take_turns(program, profilers, user, run_count)
        else:
            print(f"skipping {program.name}: {program.tool} is not to be had", file=sys.stderr)
    print_results([profiler.name for profiler in profilers], results)
