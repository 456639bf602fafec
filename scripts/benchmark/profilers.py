"""The profilers that are compared, and how to read the stacks that each recorded."""

import gzip
import json
import re
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

FREQUENCY = "4000"

Stacks = Iterator[tuple[list[str], int]]
"""Function names, outermost first, and a weight."""

# Where threads begin: in libc, the loader and Go's runtime, and in the kernel for a task that has
# no user stack. `_start` has no name in a stripped program, but the frame after it has. samply drops
# a leading underscore.
ROOT = re.compile(
    r"_*(start$|dl_start|libc_start_|clone3?$)|start_thread|entry_SYSCALL|ret_from_fork"
    r"|runtime\.(goexit|mstart|mcall|morestack|rt0_go)"
)

UNSAMPLED = re.compile(r"\[(unsampled|lost|kernel, not sampled)]")


@dataclass(frozen=True)
class Profiler:
    name: str
    record: list[str]
    """The pid comes after it."""
    launch: list[str]
    """At its default rate. A command comes after it."""
    report: list[str] | None
    file: str
    stacks: Callable[[Path], Stacks]

    def whole_share(self, folder: Path) -> float:
        """Goes by names alone, so that all profilers are judged alike."""
        whole = total = 0
        for names, weight in self.stacks(folder / self.file):
            # rprof also has rows for cost without a sample.
            if not UNSAMPLED.match("".join(names)):
                total += weight
                is_cut = names[:1] == ["[truncated]"]
                whole += weight * (not is_cut and any(ROOT.match(name) for name in names[:2]))
        return whole / total


def output_of(command: list[str]) -> str:
    return subprocess.run(command, check=True, capture_output=True, errors="replace").stdout


def rprof(executable: str, name: str = "rprof") -> Profiler:
    def stacks(file: Path) -> Stacks:
        folded = output_of([executable, "convert", "--folded", "-i", str(file), "-o", "-"])
        for line in folded.splitlines():
            names, weight = line.rsplit(" ", 1)
            yield names.split(";"), int(weight)

    record = [executable, "record", "-F", FREQUENCY, "-p"]
    return Profiler(
        name, record, [executable, "record"], [executable, "report"], "rprof.data", stacks
    )


def perf_stacks(file: Path) -> Stacks:
    script = output_of(["perf", "script", "--no-inline", "-F", "tid,ip,sym", "-i", str(file)])
    for sample in script.strip().split("\n\n"):
        frames = [line.split(maxsplit=1) for line in sample.splitlines()[1:]]
        # perf ends a cut stack with a made-up address, or gives only its kernel frames.
        if all(address.startswith("ffff") for address, *_ in frames):
            frames = []
        yield [name for _, name in reversed(frames)], 1


def samply_stacks(file: Path) -> Stacks:
    profile = json.loads(gzip.decompress(file.read_bytes()))
    shared = profile["shared"]
    table, functions = shared["stackTable"], shared["frameTable"]["func"]

    def names_of(stack: int) -> Iterator[str]:
        while True:
            function = functions[table["frame"][stack]]
            yield shared["stringArray"][shared["funcTable"]["name"][function]]
            if not table["prefixOffset"][stack]:
                return
            stack -= table["prefixOffset"][stack]

    for thread in profile["threads"]:
        samples = thread["samples"]
        for stack, cpu in zip(samples["stack"], samples["threadCPUDelta"]):
            # It also has samples for time spent waiting, and the thread as the first frame.
            if cpu and stack is not None:
                yield [name for name in names_of(stack) if "tid: " not in name][::-1], 1


PEERS = [
    Profiler(
        "perf",
        ["perf", "record", "--call-graph", "dwarf", "-F", FREQUENCY, "-p"],
        ["perf", "record", "--call-graph", "dwarf", "-o", "perf.data", "--"],
        ["perf", "report", "--no-inline", "--stdio", "-i", "perf.data"],
        "perf.data",
        perf_stacks,
    ),
    Profiler(
        "samply",
        ["samply", "record", "-s", "-n", "--presymbolicate", "-r", FREQUENCY, "-p"],
        ["samply", "record", "-s", "-n", "--presymbolicate", "--"],
        None,
        "profile.json.gz",
        samply_stacks,
    ),
]
