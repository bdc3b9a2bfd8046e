"""Reads files, and reloads them when they change."""

import logging
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Generic, TypeVar

from authz.errors import InvalidArgument, Problem
from authz.values.formats import parse

T = TypeVar("T")
FilePath = str | PathLike[str]

log = logging.getLogger("authz")


class _Unreadable(InvalidArgument):
    """The fault may lie with the moment, such as a lack of descriptors, and not with the file."""


def load(path: FilePath, parser: Callable[[bytes], T]) -> T:
    """Parse a file. Whatever is wrong with it becomes an InvalidArgument that names it."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise _Unreadable([Problem((), f"cannot be read: {error.strerror}")], str(path)) from None
    return parse(data, parser, str(path))


class WatchedFile(Generic[T]):
    """A file's last good contents. A bad first reading raises; a later one changes nothing."""

    def __init__(self, path: FilePath, parse: Callable[[bytes], T]) -> None:
        self._path, self._parse = Path(path).absolute(), parse
        self._signature = self._current_signature()
        self.contents = load(path, parse)
        self.error: InvalidArgument | None = None

    def reload(self) -> bool:
        """Read the file again if it has changed, and say whether there are new contents."""
        signature = self._current_signature()
        if signature == self._signature and not isinstance(self.error, _Unreadable):
            return False
        self._signature = signature
        try:
            self.contents, self.error = load(self._path, self._parse_unless_emptied), None
        except InvalidArgument as error:
            if str(error) != str(self.error):
                log.error("%s (the last good version stays in force)", error)
            self.error = error
            return False
        log.info("reloaded %s", self._path)
        return True

    def _parse_unless_emptied(self, data: bytes) -> T:
        # An empty configuration is valid, and would take every guard away in mid-save.
        if not data:
            raise ValueError("is empty, as a save in progress or a failed export leaves it")
        return self._parse(data)

    def _current_signature(self) -> tuple[int, ...]:
        # stat follows links, so the swap that Kubernetes uses for mounts shows as a new inode.
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
