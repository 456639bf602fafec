"""How much of a CPU the recorder needs for a machine with 128 busy CPUs."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from harness import ROOT, prepare, print_table
from programs import PROGRAMS

# These run for long enough in one process.
NAMES = ["CPython", "sqlite3", "g++", "rustc", "Node", "Go"]

COLUMNS = ["One thread", "With two more", "The first thread's part of that"]

SAMPLES_A_SECOND = 128 * 999

REPLAY = (
    "cargo test --release --locked -p rprof-sampler --lib time_a_second -- --ignored --nocapture"
)


def replay(command: str, folder: str) -> list[float]:
    """The seconds that a second of samples takes, for each of the columns."""
    environment = os.environ | {"REPLAYED": f"cd {folder}; exec {command}"}
    output = subprocess.check_output(REPLAY.split(), cwd=ROOT, env=environment, text=True)
    (alone, _), (helped, own) = re.findall(r"seconds: (\S+) (\S+)", output)
    return [float(alone), float(helped), float(own)]


def run(chosen: list[str], run_count: int) -> None:
    rows = {}
    for program in PROGRAMS:
        if program.name in (chosen or NAMES) and program.is_installed([]):
            with tempfile.TemporaryDirectory() as folder:
                prepare(program.prepare, Path(folder))
                runs = [replay(program.command, folder) for _ in range(run_count)]
            rows[program.name] = [
                f"{it * 1e6 / SAMPLES_A_SECOND:.1f} us, {1 / it:.1f}x"
                for it in map(median, zip(*runs))
            ]
    print_table("Time a sample, and headroom", COLUMNS, rows)
