"""Just enough of HTTP/2's header compression (RFC 7541) to make a call and read its status."""

from collections import deque
from collections.abc import Mapping

_FIRST_DYNAMIC_INDEX = 62
_MOST_ENTRIES = 4096 // 32  # the table's default size, over an entry's least
# Strings are never decompressed, so this has the name both as plain text and in Huffman code.
_GRPC_STATUS = (b"grpc-status", bytes.fromhex("9acac8b21234da8f"))
_STATIC = (b"", b"")  # No entry of the static table matters here.


def indexed_blocks(headers: Mapping[str, str]) -> tuple[bytes, bytes]:
    """Returns the headers as literals for the first call, and as indexes for later calls."""
    spelt = b"".join(b"\x40" + _text(n.encode()) + _text(v.encode()) for n, v in headers.items())
    newest_last = reversed(range(len(headers)))
    return spelt, bytes(0x80 | _FIRST_DYNAMIC_INDEX + age for age in newest_last)


def unindexed(name: bytes, value: bytes) -> bytes:
    """A header that leaves the server's table as it is."""
    return b"\x00" + _text(name) + _text(value)


def _text(value: bytes) -> bytes:
    assert len(value) < 127, "a longer one needs a length of several bytes"
    return b"%c%b" % (len(value), value)


class StatusReader:
    """Must be given every header block that a connection receives, in order."""

    def __init__(self) -> None:
        # Indexes count from the newest entry, so entries that the server has evicted do no harm.
        self._table: deque[tuple[bytes, bytes]] = deque(maxlen=_MOST_ENTRIES)
        self._known: dict[bytes, int | None] = {}  # valid until the table changes

    def status_in(self, block: bytes) -> int | None:
        if block in self._known:
            return self._known[block]
        status, position, table_changed = None, 0, False
        while position < len(block):
            first = block[position]
            if first & 0x80:
                index, position = _integer(block, position, 0x7F)
                name, value = self._entry(index)
            elif first & 0xE0 == 0x20:  # a new size for the table
                _, position = _integer(block, position, 0x1F)
                continue
            else:
                index, position = _integer(block, position, 0x3F if first & 0x40 else 0x0F)
                if index:
                    name = self._entry(index)[0]
                else:
                    name, position = _string(block, position)
                value, position = _string(block, position)
                if first & 0x40:
                    self._table.appendleft((name, value))
                    table_changed = True
            if name in _GRPC_STATUS:
                status = int(value)
        if table_changed or len(self._known) > _MOST_ENTRIES:
            self._known.clear()
        else:
            self._known[block] = status
        return status

    def _entry(self, index: int) -> tuple[bytes, bytes]:
        age = index - _FIRST_DYNAMIC_INDEX
        return self._table[age] if age >= 0 else _STATIC


def _integer(block: bytes, position: int, mask: int) -> tuple[int, int]:
    value, shift = block[position] & mask, 0
    continues = value == mask
    while continues:
        position += 1
        continues, digit = divmod(block[position], 0x80)
        value, shift = value + (digit << shift), shift + 7
    return value, position + 1


def _string(block: bytes, position: int) -> tuple[bytes, int]:
    length, start = _integer(block, position, 0x7F)
    return block[start : start + length], start + length
