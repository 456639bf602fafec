"""The recorder's memory over time, on programs that never repeat themselves."""

import re
import tempfile
import time
from pathlib import Path

from harness import attach, prepare, print_table

STEPS = 4

PROGRAMS = {
    "Ever-new stacks of 200 frames": "stacks",
    "A JIT that reuses addresses": "code",
    "A JIT with ever-new addresses": "addresses",
    "Ever-new processes": "processes",
}


def peak_megabytes(pid: int) -> float:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) / 1e3


def run(executable: str, seconds: int) -> None:
    rows = {}
    for title, mode in PROGRAMS.items():
        with tempfile.TemporaryDirectory() as name:
            folder, peaks = Path(name), []
            prepare("cc -O1 -g $W/endless.c -o endless", folder)
            record = [executable, "record", "-F", "4000", "-p"]
            target, recorder = attach(record, f"./endless {mode} {seconds + 2}", folder)
            for _ in range(STEPS):
                time.sleep(seconds / STEPS)
                peaks.append(f"{peak_megabytes(recorder.child.pid):,.0f}")
            target.finish()
            recorder.finish()
            Path(f"/tmp/perf-{target.child.pid}.map").unlink(missing_ok=True)
            rows[title] = peaks
    times = [f"{seconds * step / STEPS:.0f} s" for step in range(1, STEPS + 1)]
    print_table("Peak memory so far, MB", times, rows)
