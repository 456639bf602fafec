"""Runs rprof beside perf and samply, and prints medians and ratios as Markdown."""

import argparse
import subprocess
from pathlib import Path

import accuracy
import peers
import sampling
import scale
import slowdown
import waits
from programs import PROGRAMS

ROOT = Path(__file__).resolve().parents[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help=", ".join(it.name for it in PROGRAMS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--rprof", type=Path, help="default: a release build of this checkout")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--sampling", action="store_true", help="instead, the cost of a sample")
    instead.add_argument("--scale", action="store_true", help="instead, commands on large inputs")
    instead.add_argument("--accuracy", action="store_true", help="instead, errors in known shares")
    instead.add_argument("--slowdown", action="store_true", help="instead, the cost to the target")
    instead.add_argument("--waits", action="store_true", help="instead, that of a wait or a call")
    arguments = parser.parse_args()
    if not arguments.rprof:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    executable = str((arguments.rprof or ROOT / "target/release/rprof").resolve())
    if arguments.sampling:
        sampling.run(executable, arguments.runs)
    elif arguments.accuracy:
        accuracy.run(executable, arguments.runs)
    elif arguments.slowdown:
        slowdown.run(executable, arguments.runs)
    elif arguments.waits:
        waits.run(executable, arguments.runs)
    elif arguments.scale:
        scale.run(executable)
    else:
        peers.compare(executable, arguments.programs, arguments.runs)


main()
