"""Runs rprof beside perf and samply, and prints medians and ratios as Markdown."""

import argparse
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import accuracy
import long_runs
import peers
import rings
import sampling
import scale
import slowdown
import waits
from harness import ORDINARY_USER, ROOT, WORKLOADS
from profilers import PEERS, rprof
from programs import PROGRAMS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(it.name for it in PROGRAMS)
    parser.add_argument("programs", nargs="*", help=f"{names}; for --slowdown, a word of a row")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--rprof", type=Path, help="default: a release build of this checkout")
    parser.add_argument("--beside", type=Path, action="append", default=[], help="another rprof")
    parser.add_argument("--without", choices=[it.name for it in PEERS], action="append", default=[])
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--user", action="store_true", help="as an ordinary user, started by root")
    instead.add_argument("--sampling", action="store_true", help="instead, the cost of a sample")
    instead.add_argument("--scale", action="store_true", help="instead, commands on large inputs")
    instead.add_argument("--accuracy", action="store_true", help="instead, errors in known shares")
    instead.add_argument("--slowdown", action="store_true", help="instead, the cost to the target")
    instead.add_argument("--waits", action="store_true", help="instead, that of a wait or a call")
    instead.add_argument("--rings", action="store_true", help="instead, the headroom on 128 CPUs")
    instead.add_argument("--long", type=int, metavar="SECONDS", help="instead, memory over time")
    return parser.parse_args()


def main(public: Path) -> None:
    """Any user can read the folder `public`, which may not be so of the checkout."""
    arguments = parse_arguments()
    if not arguments.rprof:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    os.environ["W"] = str(shutil.copytree(WORKLOADS, public / "workloads"))
    built = arguments.rprof or ROOT / "target/release/rprof"
    executable = str(shutil.copy(built, public / "rprof"))
    others = [it for it in PEERS if shutil.which(it.name) and it.name not in arguments.without]
    others += [rprof(str(it.resolve()), str(it.resolve())) for it in arguments.beside]
    if arguments.sampling:
        sampling.run(executable, arguments.runs)
    elif arguments.accuracy:
        accuracy.run(executable, others, arguments.runs)
    elif arguments.slowdown:
        slowdown.run(executable, others, arguments.programs, arguments.runs)
    elif arguments.waits:
        waits.run(executable, arguments.runs)
    elif arguments.rings:
        rings.run(arguments.programs, arguments.runs)
    elif arguments.long:
        long_runs.run(executable, arguments.long)
    elif arguments.scale:
        scale.run(executable)
    else:
        user = ORDINARY_USER if arguments.user else []
        peers.compare([rprof(executable), *others], arguments.programs, user, arguments.runs)


with tempfile.TemporaryDirectory() as folder:
    os.chmod(folder, 0o755)
    main(Path(folder))
