"""uvicorn's HTTP/1.1, which would otherwise keep headers of any size in memory."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_LARGEST_HEAD_BYTES = 512 * 1024  # more than the event loop reads at a time


class BoundedProtocol(HttpToolsProtocol):
    _pending_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._pending_bytes += len(data)
        if self._pending_bytes > _LARGEST_HEAD_BYTES:
            self.send_400_response(f"The headers are over {_LARGEST_HEAD_BYTES:,} bytes.")
        else:
            super().data_received(data)

    def on_headers_complete(self) -> None:
        self._pending_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._pending_bytes = 0
        super().on_body(body)
