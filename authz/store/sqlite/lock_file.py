"""The `-lock` file beside an SQLite store. It serialises writers and signals policy changes.

Writers queue on this file with flock, for two reasons. SQLite polls its own lock with sleeps, which
can starve a writer. And before SQLite 3.51.3, a write that overlaps another connection's checkpoint
can corrupt the write-ahead log.

The file also holds the policy stamp, a number that identifies the latest policy change. A writer
updates the stamp before it commits, so no Check can miss a committed change. Every process
memory-maps those eight bytes, because an SQLite query would cost more than the decision does.
"""

import fcntl
import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_STAMP = struct.Struct("q")
_UNKNOWN = -1  # No snapshot has this stamp, so every Check queries the database.


class LockFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._open()

    def stamp(self) -> int:
        return self._mapped[0]

    def announce(self, stamp: int) -> None:
        """Publishes the stamp to every process. The caller must hold the lock."""
        if stamp != self.stamp():
            os.pwrite(self._descriptor, _STAMP.pack(stamp), 0)

    @contextmanager
    def held(self) -> Iterator[None]:
        if self._was_deleted():  # Other processes will lock a new file, so we must too.
            replaced = self._descriptor
            self._open()
            os.close(replaced)
        with _locked(self._descriptor):
            yield

    def close(self) -> None:
        os.close(self._descriptor)  # The mmap stays open, since a Check may be reading it.

    def _open(self) -> None:
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            with _locked(descriptor):
                if os.fstat(descriptor).st_size < _STAMP.size:
                    os.pwrite(descriptor, _STAMP.pack(_UNKNOWN), 0)
            mapped = mmap.mmap(descriptor, _STAMP.size, prot=mmap.PROT_READ)
            self._mapped = memoryview(mapped).cast("q")
        except BaseException:
            os.close(descriptor)
            raise
        self._descriptor, self._inode = descriptor, os.fstat(descriptor).st_ino

    def _was_deleted(self) -> bool:
        with suppress(FileNotFoundError):
            return self._path.stat().st_ino != self._inode
        return True


@contextmanager
def _locked(descriptor: int) -> Iterator[None]:
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
