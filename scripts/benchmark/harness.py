"""Runs commands, measures them, and prints tables."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parent / "workloads"
ROOT = WORKLOADS.parents[2]

ORDINARY_USER = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]

# A recorder has attached once it has events, and has run for under a tenth of this time.
QUIET_SECONDS = 0.1


class Process:
    """A quiet command in a folder, which is also its home, so that it finds no cache."""

    def __init__(self, command: list[str], folder: Path, at_home: bool = True) -> None:
        home = {"HOME": str(folder), "DEBUGINFOD_URLS": ""} if at_home else {}
        self.command = command
        self.child = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | home,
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

    def has_exited(self) -> bool:
        return os.waitid(os.P_PID, self.child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def has_attached(self) -> bool:
        folder = Path(f"/proc/{self.child.pid}")

        def busy_seconds() -> float:
            """Running, or waiting for a CPU."""
            stats = (it.read_text().split() for it in folder.glob("task/*/schedstat"))
            return sum(int(running) + int(waiting) for running, waiting, _ in stats) / 1e9

        # Its threads and descriptors come and go.
        with suppress(OSError):
            has_events = any("perf_event" in os.readlink(it) for it in folder.glob("fd/*"))
            before = busy_seconds()
            time.sleep(QUIET_SECONDS)
            return has_events and busy_seconds() - before < QUIET_SECONDS / 10
        return False


class RefusedError(Exception):
    """A recorder has failed to attach."""


def shell(line: str, user: Sequence[str] = ()) -> list[str]:
    return [*user, "sh", "-c", line]


def prepare(line: str, folder: Path, user: Sequence[str] = ()) -> None:
    Process(shell(line, user), folder, at_home=bool(user)).finish()


def attach(
    record: list[str], command: str, folder: Path, user: Sequence[str] = ()
) -> tuple[Process, Process]:
    """The target and its recorder, as siblings, so that the CPU time of each is its own."""
    target = Process(shell(f"read _; exec {command}", user), folder)
    # Until then it is not the user's.
    while Path(f"/proc/{target.child.pid}/comm").read_text() != "sh\n":
        time.sleep(0.001)
    recorder = Process([*user, *record, str(target.child.pid)], folder)
    while not recorder.has_attached():
        if recorder.has_exited():
            target.child.kill()
            target.child.wait()
            raise RefusedError(f"{' '.join(record)} exited with status {recorder.child.wait()}")
    assert target.child.stdin
    target.child.stdin.close()
    return target, recorder


def print_table(title: str, columns: list[str], rows: dict[str, list[str]]) -> None:
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")
