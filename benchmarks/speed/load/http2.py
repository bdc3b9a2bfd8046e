"""Unary gRPC over just enough HTTP/2 (RFC 9113, and RFC 7541 for headers).

A reply's headers are not decoded. A failed call is detected by its missing message.
"""

import struct
from collections import deque
from collections.abc import Iterator, Mapping
from time import perf_counter

from benchmarks.speed.load.connection import Call, Connection, Reply
from benchmarks.speed.rounds import WrongAnswer

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RST_STREAM, _SETTINGS, _PING, _GOAWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_END_STREAM, _ACK, _END_HEADERS = 1, 1, 4
_INITIAL_WINDOW_SIZE = 4
_DEFAULT_WINDOW, _OUR_WINDOW, _LARGEST_FRAME = 65535, 1 << 30, 16384
_FIRST_DYNAMIC_INDEX = 62

_FRAME_HEAD = struct.Struct(">IBI")  # length and type, flags, stream
_SETTING = struct.Struct(">HI")
_MESSAGE_HEAD = struct.Struct(">?I")  # compressed, length


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return _FRAME_HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


def _header_blocks(headers: Mapping[str, str]) -> tuple[bytes, bytes]:
    """Returns the headers as HPACK literals for the first call, and as indexes for later calls."""

    def text(value: str) -> bytes:
        assert len(value) < 127, "a longer one needs a length of several bytes"
        return bytes([len(value)]) + value.encode()

    spelt = b"".join(b"\x40" + text(name) + text(value) for name, value in headers.items())
    newest_last = reversed(range(len(headers)))
    return spelt, bytes(0x80 | _FIRST_DYNAMIC_INDEX + age for age in newest_last)


class GrpcCalls(Connection):
    def __init__(self, port: int, method: str, metadata: Mapping[str, str]) -> None:
        super().__init__(port)
        self._spelt_headers, self._indexed_headers = _header_blocks(
            {":method": "POST", ":scheme": "http", ":path": method}
            | {":authority": f"127.0.0.1:{port}", "content-type": "application/grpc"}
            | {"te": "trailers", **metadata}
        )
        self._next_stream = 1
        self._waiting: deque[Call] = deque()  # calls blocked by the server's flow-control window
        self._open: dict[int, tuple[Call, float, bytearray]] = {}
        self._connection_window = self._stream_window = _DEFAULT_WINDOW
        self._unacknowledged_bytes = 0
        self._incoming = b""
        self._outgoing = [
            _PREFACE,
            _frame(_SETTINGS, 0, 0, _SETTING.pack(_INITIAL_WINDOW_SIZE, _OUR_WINDOW)),
            _frame(_WINDOW_UPDATE, 0, 0, _OUR_WINDOW.to_bytes(4)),
        ]

    def send(self, calls: list[Call]) -> None:
        self._waiting += calls
        while self._waiting:
            call = self._waiting[0]
            message = _MESSAGE_HEAD.pack(False, len(call.body)) + call.body
            assert len(message) <= _LARGEST_FRAME
            if len(message) > min(self._connection_window, self._stream_window):
                break
            self._connection_window -= len(message)
            stream, self._next_stream = self._next_stream, self._next_stream + 2
            headers = self._spelt_headers if stream == 1 else self._indexed_headers
            self._outgoing.append(_frame(_HEADERS, _END_HEADERS, stream, headers))
            self._outgoing.append(_frame(_DATA, _END_STREAM, stream, message))
            self._open[stream] = self._waiting.popleft(), perf_counter(), bytearray()
        if self._outgoing:
            self.socket.sendall(b"".join(self._outgoing))
            self._outgoing.clear()

    def receive(self) -> Iterator[Reply]:
        data, position = self._incoming + self._read(), 0
        while (start := position + _FRAME_HEAD.size) <= len(data):
            length_and_kind, flags, stream = _FRAME_HEAD.unpack_from(data, position)
            length, kind = divmod(length_and_kind, 256)
            if start + length > len(data):
                break
            position = start + length
            payload = data[start:position]
            if kind == _DATA:
                self._take_data(stream, payload)
            elif kind != _HEADERS:
                self._obey(kind, flags, stream, payload)
            elif flags & _END_STREAM:
                yield self._finish(stream, trailers=payload)
        self._incoming = data[position:]

    def _take_data(self, stream: int, payload: bytes) -> None:
        self._open[stream][2].extend(payload)
        self._unacknowledged_bytes += len(payload)
        if self._unacknowledged_bytes > _OUR_WINDOW // 2:
            increment, self._unacknowledged_bytes = self._unacknowledged_bytes, 0
            self._outgoing.append(_frame(_WINDOW_UPDATE, 0, 0, increment.to_bytes(4)))

    def _finish(self, stream: int, trailers: bytes) -> Reply:
        call, sent_at, message = self._open.pop(stream)
        body = bytes(message[_MESSAGE_HEAD.size :])
        if not message.startswith(_MESSAGE_HEAD.pack(False, len(body))):
            raise WrongAnswer(f"a call ended without a message: {trailers!r}")
        return Reply(call, sent_at, body)

    def _obey(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if kind == _WINDOW_UPDATE and stream == 0:
            self._connection_window += int.from_bytes(payload)
        elif kind == _SETTINGS and not flags & _ACK:
            settings = dict(_SETTING.iter_unpack(payload))
            self._stream_window = settings.get(_INITIAL_WINDOW_SIZE, self._stream_window)
            self._outgoing.append(_frame(_SETTINGS, _ACK, 0))
        elif kind == _PING and not flags & _ACK:
            self._outgoing.append(_frame(_PING, _ACK, 0, payload))
        elif kind == _GOAWAY or (kind == _RST_STREAM and stream in self._open):
            raise WrongAnswer(f"the server gave up on a call or the connection: {payload!r}")
