#!/usr/bin/env python3
"""Checks that rprof and perf find the same samples and weights, for each event and library, and
the same branch records, in every recording in some folders."""

import argparse
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

# Both print a line of this form for each sample.
FIELDS = ["-G", "-F", "period,event,ip,dso"]
LINE = re.compile(r"\s*(?P<period>\d+)\s+(?P<event>.+): +[0-9a-f]+ \((?P<library>.*)\)")

BRANCH = re.compile(r"(0x[0-9a-f]+)/(0x[0-9a-f]+)/([MP-])")
PAGE = 4096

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


def branches(program: str, recording: Path) -> Counter[tuple[str, ...]]:
    """How often each branch stack occurs. perf prints run-time addresses and rprof those of the
    files, which agree in their last three digits."""
    command = [program, "script", "--force", "-i", str(recording), "-G", "-F", "brstack"]
    # perf fails if the samples have no branch stacks.
    output = subprocess.run(command, capture_output=True, check=False, text=True)
    stacks = (
        tuple(
            f"{int(source, 16) % PAGE:x}/{int(target, 16) % PAGE:x}/{prediction}"
            for source, target, prediction in BRANCH.findall(line)
            if (source, target) != ("0x0", "0x0")
        )
        for line in output.stdout.splitlines()
    )
    return Counter(stack for stack in stacks if stack)


def branches_agree(rprof: str, recording: Path) -> bool:
    ours, perfs = branches(rprof, recording), branches("perf", recording)
    if ours or perfs:
        count = sum(len(stack) * times for stack, times in ours.items())
        verdict = "as in perf" if ours == perfs else "DIFFERENT"
        print(f"{recording.name}: {count} branches, {verdict}")
    return ours == perfs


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
    return branches_agree(rprof, recording) and not differences


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--rprof", default="rprof", help="the executable to check")
    arguments = parser.parse_args()
    files = (path for folder in arguments.folders for path in folder.glob("*") if path.is_file())
    recordings = sorted(path for path in files if path.read_bytes().startswith(b"PERFILE2"))
    if not recordings:
        sys.exit(f"there are no recordings in {', '.join(map(str, arguments.folders))}")
    results = [agree(arguments.rprof, recording) for recording in recordings]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
