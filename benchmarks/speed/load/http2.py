"""gRPC over just enough HTTP/2 (RFC 9113): flow control, deadlines, statuses and cancellation."""

import struct
import sys
from collections import deque
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from time import perf_counter

from grpc import StatusCode

from benchmarks.speed.load import hpack
from benchmarks.speed.load.connection import CLOSED, OK, Call, Connection, Reply

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RST_STREAM, _SETTINGS, _PING, _GOAWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_END_STREAM, _ACK, _END_HEADERS = 1, 1, 4
_MAX_CONCURRENT_STREAMS, _INITIAL_WINDOW_SIZE = 3, 4
_CANCEL = 8
_DEFAULT_WINDOW, _OUR_WINDOW, _LARGEST_FRAME = 65535, 1 << 30, 16384
_FRAMES_A_TURN = 16  # Large messages take turns, as they do in gRPC's own clients.

_STATUSES = {code.value[0]: code.name for code in StatusCode}
# The statuses that gRPC's clients report for a stream that the server resets.
_RESETS = {7: "UNAVAILABLE", _CANCEL: "CANCELLED", 11: "RESOURCE_EXHAUSTED"}

_FRAME_HEAD = struct.Struct(">IBI")  # length and type, flags, stream
_SETTING = struct.Struct(">HI")
_MESSAGE_HEAD = struct.Struct(">?I")  # compressed, length


def _frame(kind: int, flags: int, stream: int, payload: bytes | memoryview = b"") -> bytes:
    return _FRAME_HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


def _message(body: bytes) -> bytes:
    return _MESSAGE_HEAD.pack(False, len(body)) + body


_shared_message = lru_cache(4)(_message)  # A thousand calls with one large body share one copy.


class _Stream:
    __slots__ = ("began", "call", "credit", "received", "unsent")
    unsent: memoryview

    def __init__(self, call: Call, began: float) -> None:
        self.call, self.began, self.received = call, began, b""
        self.credit = 0  # its flow-control window, less the initial window


class GrpcCalls(Connection):
    """Unary calls to one method. With `timeout`, each tells the server how long it has left."""

    multiplexed = True

    def __init__(
        self, port: int, method: str, metadata: Mapping[str, str], timeout: float | None = None
    ) -> None:
        super().__init__(port)
        self._headers, self._indexed_headers = hpack.indexed_blocks(
            {":method": "POST", ":scheme": "http", ":path": method}
            | {":authority": f"127.0.0.1:{port}", "content-type": "application/grpc"}
            | {"te": "trailers", **metadata}
        )
        self._timeout, self._statuses = timeout, hpack.StatusReader()
        self._last_number = -1
        self._waiting: dict[int, _Stream] = {}  # for the server to allow another stream
        self._open: dict[int, _Stream] = {}
        self._sending: deque[int] = deque()  # streams with more of their message to send
        self._stalled: set[int] = set()  # the same, but their own window is used up
        self._settings: dict[int, int] = {}
        self._most_streams = 0  # until the server's settings arrive
        self._connection_window = self._stream_window = _DEFAULT_WINDOW
        self._unacknowledged_bytes = 0
        self._incoming = b""
        self._outgoing = [
            _PREFACE,
            _frame(_SETTINGS, 0, 0, _SETTING.pack(_INITIAL_WINDOW_SIZE, _OUR_WINDOW)),
            _frame(_WINDOW_UPDATE, 0, 0, _OUR_WINDOW.to_bytes(4)),
        ]

    def start(self, call: Call, began: float) -> int:
        self._last_number += 2
        self._waiting[self._last_number] = _Stream(call, began)
        return self._last_number

    def cancel(self, number: int) -> bool:
        if self._open.pop(number, None):
            self._outgoing.append(_frame(_RST_STREAM, 0, number, _CANCEL.to_bytes(4)))
            return True
        return self._waiting.pop(number, None) is not None

    def _abandon(self, after: int = 0) -> list[tuple[Call, float]]:
        streams = [self._open.pop(number) for number in list(self._open) if number > after]
        streams += self._waiting.values()
        self._waiting.clear()
        return [(stream.call, stream.began) for stream in streams]

    def _next_bytes(self) -> bytes:
        if self._waiting:
            room = max(0, self._most_streams - len(self._open))
            for number in list(islice(self._waiting, room)):
                self._begin(number, self._waiting.pop(number))
        while self._sending and self._connection_window > 0 and not self._take_turn():
            pass
        data = b"".join(self._outgoing)
        self._outgoing.clear()
        return data

    def _begin(self, number: int, stream: _Stream) -> None:
        self._open[number] = stream
        headers, self._headers = self._headers, self._indexed_headers
        if self._timeout is not None:
            microseconds = int((stream.began + self._timeout - perf_counter()) * 1e6)
            assert microseconds < 10**8, "gRPC allows eight digits"
            headers += hpack.unindexed(b"grpc-timeout", b"%du" % max(1, microseconds))
        self._outgoing.append(_frame(_HEADERS, _END_HEADERS, number, headers))
        if stream.call.half_sent:
            return
        size = _MESSAGE_HEAD.size + len(stream.call.body)
        if size <= min(_LARGEST_FRAME, self._connection_window, self._stream_window):
            self._connection_window -= size
            self._outgoing.append(_frame(_DATA, _END_STREAM, number, _message(stream.call.body)))
        else:
            stream.unsent = memoryview(_shared_message(stream.call.body))
            self._sending.append(number)

    def _take_turn(self) -> bool:
        """Sends more of the next stream's message, and returns whether it sent any."""
        number = self._sending.popleft()
        if (stream := self._open.get(number)) is None:
            return False
        if (window := self._stream_window + stream.credit) <= 0:
            self._stalled.add(number)
            return False
        size = min(
            len(stream.unsent), window, self._connection_window, _FRAMES_A_TURN * _LARGEST_FRAME
        )
        self._connection_window -= size
        stream.credit -= size
        for sent in range(0, size, _LARGEST_FRAME):
            length = min(_LARGEST_FRAME, size - sent)
            part, stream.unsent = stream.unsent[:length], stream.unsent[length:]
            self._outgoing.append(_frame(_DATA, 0 if stream.unsent else _END_STREAM, number, part))
        if stream.unsent:
            self._sending.append(number)
        return True

    def _replies_in(self, data: bytes) -> list[Reply]:
        data, position = self._incoming + data, 0
        replies: list[Reply] = []
        while (start := position + _FRAME_HEAD.size) <= len(data):
            length_and_kind, flags, number = _FRAME_HEAD.unpack_from(data, position)
            length, kind = divmod(length_and_kind, 256)
            if start + length > len(data):
                break
            position = start + length
            payload = data[start:position]
            if kind == _DATA:
                self._take_data(number, payload, replies)
            elif kind == _HEADERS:
                assert flags & _END_HEADERS, "headers of over 16 KiB are not supported"
                code = self._statuses.status_in(payload)
                if flags & _END_STREAM:
                    self._end(number, _STATUSES.get(code, "UNKNOWN"), replies)
            else:
                self._obey(kind, flags, number, payload, replies)
        self._incoming = data[position:]
        return replies

    def _take_data(self, number: int, payload: bytes, replies: list[Reply]) -> None:
        if stream := self._open.get(number):
            stream.received += payload
        self._unacknowledged_bytes += len(payload)
        if self._unacknowledged_bytes > _OUR_WINDOW // 2:
            increment, self._unacknowledged_bytes = self._unacknowledged_bytes, 0
            self._outgoing.append(_frame(_WINDOW_UPDATE, 0, 0, increment.to_bytes(4)))

    def _end(self, number: int, status: str, replies: list[Reply]) -> None:
        if stream := self._open.pop(number, None):
            body = stream.received[_MESSAGE_HEAD.size :]
            if status == OK and not stream.received.startswith(_MESSAGE_HEAD.pack(0, len(body))):
                status = "OK without one whole message"
            replies.append(Reply(stream.call, stream.began, status, body))

    def _obey(
        self, kind: int, flags: int, number: int, payload: bytes, replies: list[Reply]
    ) -> None:
        if kind == _WINDOW_UPDATE and number == 0:
            self._connection_window += int.from_bytes(payload)
        elif kind == _WINDOW_UPDATE and number in self._open:
            self._open[number].credit += int.from_bytes(payload)
            if number in self._stalled:
                self._stalled.remove(number)
                self._sending.append(number)
        elif kind == _RST_STREAM:
            self._end(number, _RESETS.get(int.from_bytes(payload), "INTERNAL"), replies)
        elif kind == _SETTINGS and not flags & _ACK:
            self._settings |= _SETTING.iter_unpack(payload)
            self._stream_window = self._settings.get(_INITIAL_WINDOW_SIZE, _DEFAULT_WINDOW)
            self._most_streams = self._settings.get(_MAX_CONCURRENT_STREAMS, sys.maxsize)
            self._sending += self._stalled
            self._stalled.clear()
            self._outgoing.append(_frame(_SETTINGS, _ACK, 0))
        elif kind == _PING and not flags & _ACK:
            self._outgoing.append(_frame(_PING, _ACK, 0, payload))
        elif kind == _GOAWAY:
            self.takes_calls = False
            unseen = self._abandon(after=int.from_bytes(payload[:4]))
            replies += (Reply(call, began, CLOSED) for call, began in unseen)


class GrpcWatches(GrpcCalls):
    """Server streams. The first message is the reply, and the call is then cancelled."""

    def _take_data(self, number: int, payload: bytes, replies: list[Reply]) -> None:
        super()._take_data(number, payload, replies)
        stream = self._open.get(number)
        if stream and len(stream.received) >= _MESSAGE_HEAD.size:
            _, length = _MESSAGE_HEAD.unpack_from(stream.received)
            body = stream.received[_MESSAGE_HEAD.size :][:length]
            if len(body) == length:
                self.cancel(number)
                replies.append(Reply(stream.call, stream.began, OK, body))
