"""The programs that are profiled. None was built with profiling in mind."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parent / "workloads"


@dataclass(frozen=True)
class Program:
    """Shell command lines, in which `$W` is the folder of workloads."""

    name: str
    tool: str
    command: str
    prepare: str = "true"
    client: str = "true"
    """Runs beside the command, and is not profiled."""

    def is_installed(self) -> bool:
        return shutil.which(self.tool) is not None


REDIS_CLIENT = """
    until [ -S redis.sock ]; do sleep 0.05; done
    redis-benchmark -s redis.sock -n 300000 -r 100000 -P 16 -t set,get,lpush,sadd,zadd,hset
    redis-cli -s redis.sock shutdown nosave
"""

PROGRAMS = [
    Program("CPython", sys.executable, f"{sys.executable} $W/interpreter.py"),
    Program("sqlite3", "sqlite3", "sqlite3 :memory: < $W/queries.sql"),
    Program("g++", "g++", "g++ -O2 -c $W/templates.cpp"),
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
