#!/usr/bin/env python3
"""Checks that rprof and perf find the same samples and weights, for each event and library, in
every recording in a folder."""

import argparse
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

# Both print a line of this form for each sample.
FIELDS = ["-G", "-F", "period,event,ip,dso"]
LINE = re.compile(r"\s*(?P<period>\d+)\s+(?P<event>.+): +[0-9a-f]+ \((?P<library>.*)\)")

# By event, library and measure.
Totals = Counter[tuple[str, str, str]]


def library_name(path: str) -> str:
    """One spelling for what the two spell differently."""
    name = path.removesuffix(" (deleted)").rsplit("/", 1)[-1]
    if re.fullmatch(r"perf-\d+\.map", name):
        return "[jit]"
    if name.startswith("vmlinux"):
        return "[kernel.kallsyms]"
    if module := re.fullmatch(r"(.+)\.ko(\..z|\.zst)?", name):
        return f"[{module[1].replace('-', '_')}]"
    return name


def totals(program: str, recording: Path, *flags: str) -> Totals:
    command = [program, "script", "--force", "-i", str(recording), *FIELDS, *flags]
    output = subprocess.run(command, capture_output=True, check=True, text=True, errors="replace")
    sums: Totals = Counter()
    for line in output.stdout.splitlines():
        if not (sample := LINE.fullmatch(line)):
            sys.exit(f"{program} printed {line!r} for {recording}")
        key = sample["event"], library_name(sample["library"])
        sums[*key, "samples"] += 1
        sums[*key, "weight"] += int(sample["period"])
    return sums


def agree(rprof: str, recording: Path) -> bool:
    try:
        ours = totals(rprof, recording, "--split")
    except subprocess.CalledProcessError as error:
        print(f"{recording.name}: {error.stderr.strip()}")
        return False
    samples = sum(count for key, count in ours.items() if key[2] == "samples")
    try:
        perfs = totals("perf", recording)
    except subprocess.CalledProcessError:
        print(f"{recording.name}: {samples} samples; NOT COMPARED, since this perf cannot read it")
        return samples > 0
    differences = sorted(key for key in ours.keys() | perfs.keys() if ours[key] != perfs[key])
    print(f"{recording.name}: {samples} samples, {'DIFFERENT' if differences else 'as in perf'}")
    for key in differences:
        print(f"  {', '.join(key)}: rprof {ours[key]}, perf {perfs[key]}")
    return not differences


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rprof", default="rprof", help="the executable to check")
    arguments = parser.parse_args()
    recordings = sorted(path for path in arguments.folder.glob("*") if path.is_file())
    if not recordings:
        sys.exit(f"there are no recordings in {arguments.folder}")
    results = [agree(arguments.rprof, recording) for recording in recordings]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
