"""Where processes run, and what they use."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.programs import eventually, is_listening

ALL_CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, GENERATOR_CORE = ALL_CORES[:1], ALL_CORES[-1:]


@contextmanager
def on_cores(cores: Sequence[int]) -> Iterator[None]:
    """Pins this thread for a while, and for good the threads and processes that it starts."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def scratch() -> Iterator[Path]:
    with TemporaryDirectory(prefix="authz-speed-") as folder:
        yield Path(folder)


@contextmanager
def serving(command: Sequence[str | Path], folder: Path, port: int) -> Iterator[int]:
    """Runs a server on the server's core, and yields its process id once it listens."""
    log = folder / "server.log"
    # Pinned from birth, since Go and gRPC size themselves by the cores that they find.
    with log.open("w") as output, on_cores(SERVER_CORE):
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        eventually(lambda: is_listening(port) or process.poll() is not None)
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
        yield process.pid
    finally:
        process.kill()
        process.wait()


def cpu_seconds(pid: int) -> float:
    """Of a process and its children."""
    ticks = sum(int(stat[_USER_TICKS]) + int(stat[_SYSTEM_TICKS]) for stat in _family(pid))
    return ticks / os.sysconf("SC_CLK_TCK")


def resident_bytes(pid: int) -> int:
    """Of a process and its children."""
    return sum(int(stat[_RESIDENT_PAGES]) for stat in _family(pid)) * os.sysconf("SC_PAGE_SIZE")


def peak_bytes(pid: int) -> int:
    """The most that one process has had resident."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


# Fields of /proc/PID/stat, counted from the one after the command's name.
_USER_TICKS, _SYSTEM_TICKS, _RESIDENT_PAGES = 11, 12, 21


def _family(pid: int) -> Iterator[list[str]]:
    yield Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        yield from _family(int(child))
