"""The programs that are profiled. None was built with profiling in mind."""

import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from harness import ORDINARY_USER, ROOT, shell


@dataclass(frozen=True)
class Program:
    """Shell command lines, in which `$W` is the folder of workloads."""

    name: str
    tool: str
    command: str
    prepare: str = "true"
    """Runs once. Each run gets a copy of what it made."""
    client: str = "true"
    """Runs beside the command, and is not profiled."""

    def is_installed(self, user: Sequence[str]) -> bool:
        found = shell(f'test -x "$(command -v {self.tool})"', user)
        return subprocess.run(found, check=False).returncode == 0


REDIS_CLIENT = """
    until [ -S redis.sock ]; do sleep 0.05; done
    redis-benchmark -s redis.sock -n 300000 -r 100000 -P 16 -t set,get,lpush,sadd,zadd,hset
    redis-cli -s redis.sock shutdown nosave
"""

# PostgreSQL refuses to run as root.
NOT_ROOT = f"""$([ "$(id -u)" != 0 ] || echo {" ".join(ORDINARY_USER)})"""

# With -C, each transaction gets a process of its own.
POSTGRES_CLIENT = """
    export PGHOST=$PWD PGUSER=postgres
    until pg_isready; do sleep 0.05; done
    pgbench -i -s 2 && pgbench -c 8 -t 300 && pgbench -c 4 -t 25 -C
    kill -INT "$(head -1 db/postmaster.pid)"
"""

# The benchmark's own interpreter may be out of an ordinary user's reach.
PYTHON = f'"$(test -x {sys.executable} && echo {sys.executable} || echo python3)"'

CARGO_BUILD = (
    f"env HOME={os.environ['HOME']} cargo build --offline --target-dir built"
    f" --manifest-path {ROOT}/Cargo.toml"
)
SMALL_CRATES = "crc32fast crossbeam-channel humantime leb128 log memmap2 rustc-demangle self_cell"

PROGRAMS = [
    Program("CPython", PYTHON, f"{PYTHON} $W/interpreter.py"),
    Program("sqlite3", "sqlite3", "sqlite3 :memory: < $W/queries.sql"),
    Program("g++", "g++", "g++ -O2 -c $W/templates.cpp"),
    Program("clang", "clang++", "clang++ -O2 -c $W/templates.cpp"),
    Program(
        "rustc",
        "rustc",
        "./rustc -O -C codegen-units=1 --emit=obj $W/generics.rs",
        prepare='ln -s "$(rustc --print sysroot)/bin/rustc" rustc',
    ),
    Program(
        "redis",
        "redis-server",
        "redis-server --port 0 --unixsocket redis.sock --save ''",
        client=REDIS_CLIENT,
    ),
    Program(
        "PostgreSQL",
        "initdb",
        f'{NOT_ROOT} postgres -D db -F -h "" -k "$PWD"',
        prepare=f"{NOT_ROOT} initdb --no-sync -U postgres db",
        client=POSTGRES_CLIENT,
    ),
    Program("make", "make", f"make -j{os.cpu_count()} -f $W/Makefile"),
    Program("cargo", "cargo", " -p ".join([CARGO_BUILD, *SMALL_CRATES.split()])),
    Program("Node", "node", "node --perf-basic-prof $W/objects.js"),
    Program(
        "Java",
        "javac",
        "java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions"
        " -XX:+DumpPerfMapAtExit Streams",
        prepare="javac -d . $W/Streams.java",
    ),
    Program("Go", "go", "./goroutines", prepare="go build $W/goroutines.go"),
]
