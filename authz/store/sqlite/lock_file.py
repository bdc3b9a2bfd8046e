"""The file beside an SQLite store, by which its processes take turns and learn of changes.

SQLite's own lock is polled with sleeps, which can starve a writer, and before 3.51.3 a write that
overlaps another connection's checkpoint can corrupt the log. So writers queue here instead.

The file holds the policy's stamp, written before each change commits and mapped by every process.
A Check reads those eight bytes, where asking SQLite would cost more than deciding does.
"""

import fcntl
import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_STAMP = struct.Struct("q")
_UNKNOWN = -1  # No snapshot has it, so every Check asks the store.


class LockFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._open()

    def stamp(self) -> int:
        stamp: int = _STAMP.unpack_from(self._mapped)[0]
        return stamp

    def announce(self, stamp: int) -> None:
        if stamp != self.stamp():
            os.pwrite(self._descriptor, _STAMP.pack(stamp), 0)

    @contextmanager
    def held(self) -> Iterator[None]:
        if self._was_deleted():  # Others will have made a new one.
            replaced = self._descriptor
            self._open()
            os.close(replaced)
        with _locked(self._descriptor):
            yield

    def close(self) -> None:
        os.close(self._descriptor)  # The map stays, since a Check may be reading it.

    def _open(self) -> None:
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            with _locked(descriptor):
                if os.fstat(descriptor).st_size < _STAMP.size:
                    os.pwrite(descriptor, _STAMP.pack(_UNKNOWN), 0)
            self._mapped = mmap.mmap(descriptor, _STAMP.size, prot=mmap.PROT_READ)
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
