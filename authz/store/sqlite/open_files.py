"""Notices when a file of an open store is deleted or replaced.

SQLite does not: it goes on committing to the files that it has open, which nobody will read again.
"""

from pathlib import Path

from authz.errors import Unavailable


class OpenFiles:
    def __init__(self, database: Path) -> None:
        self._database = database
        # An open file's inode number is not reused, so it identifies the file.
        paths = (Path(f"{database}{suffix}") for suffix in ("", "-wal", "-shm", "-lock"))
        self._inodes = {path: path.stat().st_ino for path in paths if path.exists()}
        self._size = 0
        self._overwritten = False
        self.verify()

    def data_bytes(self) -> int:
        return sum(path.stat().st_size for path in self._inodes if not path.name.endswith("-lock"))

    def verify(self) -> None:
        size_before = self._size  # Another thread may see a later size while we wait for stat.
        for path, inode in self._inodes.items():
            try:
                found = path.stat()
            except (FileNotFoundError, NotADirectoryError):
                raise _lost(path, "deleted") from None
            if found.st_ino != inode:
                raise _lost(path, "replaced")
            if path == self._database:
                # `cp` over the file keeps its inode. But authz never makes the database shrink.
                self._overwritten = self._overwritten or found.st_size < size_before
                self._size = found.st_size
                if self._overwritten:
                    raise _lost(path, "overwritten")


def _lost(path: Path, how: str) -> Unavailable:
    return Unavailable(f"the store's file {path.name} was {how} while in use")
