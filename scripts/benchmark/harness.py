"""Runs commands, measures them, and prints tables."""

import os
import subprocess
import sys
import time
from pathlib import Path

from programs import WORKLOADS

# Long enough for any profiler to attach. They are idle for the rest of it.
ATTACH_SECONDS = 1.5
ORDINARY_USER = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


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


def prepare(line: str, folder: Path) -> None:
    Process(["sh", "-c", line], folder, at_home=False).finish()


def attach(record: list[str], command: str, folder: Path) -> tuple[Process, Process]:
    """The target and its recorder, as siblings, so that the CPU time of each is its own."""
    target = Process(["sh", "-c", f"read _; exec {command}"], folder)
    recorder = Process([*record, str(target.child.pid)], folder)
    time.sleep(ATTACH_SECONDS)
    assert target.child.stdin
    target.child.stdin.close()
    return target, recorder


def print_table(title: str, columns: list[str], rows: dict[str, list[str]]) -> None:
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")
