"""The hardware and the versions behind a set of figures."""

import os
import platform
import re
import sqlite3
import subprocess
from importlib.metadata import version
from pathlib import Path
from tempfile import gettempdir

from benchmarks.speed.contenders import cerbos, envoy, opa, redis_limits
from benchmarks.speed.processes import ALL_CORES
from tests.support.programs import program

_PRINT_SDK_VERSION = "from importlib.metadata import version; print(version('cerbos'))"


def describe(with_postgres: bool) -> str:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    # The filesystem is reported because syncs are free on tmpfs, which inflates metered figures.
    filesystem = _output("df", "--output=fstype", gettempdir()).split()[-1]
    versions = {
        "Linux": platform.release(),
        "Python": platform.python_version(),
        "grpcio": version("grpcio"),
        "SQLite": sqlite3.sqlite_version,
        **({"PostgreSQL": _postgres_version()} if with_postgres else {}),
        "Cerbos": _version_of(cerbos.PROGRAM, "--version"),
        "its Python SDK": _version_of(cerbos.SDK_PYTHON, "-c", _PRINT_SDK_VERSION),
        "OPA": _version_of(opa.PROGRAM, "version"),
        "pycasbin": version("pycasbin"),
        "Envoy": _version_of(envoy.PROGRAM, "--version"),
        "limits": version("limits"),
        "Redis": _version_of(redis_limits.PROGRAM, "--version"),
    }
    return (
        f"{_processor()}, {len(ALL_CORES)} cores, {memory:.0f} GiB, stores on {filesystem}. "
        + ", ".join(f"{name} {number}" for name, number in versions.items())
        + "."
    )


def _processor() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return named[1] if named else platform.machine()


def _postgres_version() -> str:
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return _version_of(program("initdb", *folders), "--version")


def _version_of(*command: str | Path) -> str:
    return re.findall(r"\d+(?:\.\d+)+", _output(*command))[0]


def _output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, check=True, text=True).stdout
