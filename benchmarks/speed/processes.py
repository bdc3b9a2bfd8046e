"""Starts servers, and pins processes to CPU cores."""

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
    """Pins this thread during the block. Threads and processes started in it stay pinned."""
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
    # The server starts pinned, because Go and gRPC size their thread pools by the cores they see.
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
