"""What one sample costs the recorder and the target, and how many are lost at a high rate."""

import os
import re
import tempfile
from pathlib import Path
from statistics import median

from harness import attach, prepare, print_table
from profilers import output_of

FREQUENCY = 4000


def cost_per_sample(record: list[str], folder: Path) -> tuple[float, float]:
    """For the recorder and the target, in microseconds.

    The recorder's is the difference between a long run and a short one, which has no fixed costs.
    The target's is the mean pause that it sees in its own clock.
    """
    times = []
    for seconds in (1, 5):
        target, recorder = attach(record, f"./steady 1 {seconds} >pause", folder)
        times.append((target.finish()[0], recorder.finish()[0]))
    (short, short_recorder), (long, long_recorder) = times
    share = (long_recorder - short_recorder) / (long - short)
    return share * 1e6 / FREQUENCY, float((folder / "pause").read_text())


def lost_percent(executable: str, folder: Path) -> float:
    record = [executable, "record", "-F", "20000", "-p"]
    for process in attach(record, f"./steady {os.cpu_count()} 3", folder):
        process.finish()
    report = output_of([executable, "report", str(folder / "rprof.data")]).replace(",", "")
    kept, lost = (re.search(pattern, report) for pattern in (r"(\d+) samples over", r"Lost (\d+)"))
    assert kept
    return 100 * int(lost[1]) / (int(lost[1]) + int(kept[1])) if lost else 0


def run(executable: str, run_count: int) -> None:
    rate = ["-F", str(FREQUENCY), "-p"]
    recorders = {
        "rprof": [executable, "record", *rate],
        "rprof --call-graph none": [executable, "record", "--call-graph", "none", *rate],
        "perf --call-graph dwarf,65528": ["perf", "record", "--call-graph", "dwarf,65528", *rate],
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prepare("cc -O2 -pthread $W/steady.c -o steady", folder)
        runs = [
            [cost_per_sample(it, folder) for it in recorders.values()] for _ in range(run_count)
        ]
        lost = [lost_percent(executable, folder) for _ in range(run_count)]
    rows = {
        recorder: [f"{median(costs):.1f}" for costs in zip(*results)]
        for recorder, results in zip(recorders, zip(*runs))
    }
    print_table("A sample of 30 frames, us", ["Recorder", "Target"], rows)
    print(f"\nLost at 20 kHz on every core: {', '.join(f'{it:.3f}%' for it in lost)}")
