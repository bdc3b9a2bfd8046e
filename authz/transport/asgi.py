"""The little of ASGI that the middleware and the HTTP door both speak."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from authz.transport.headers import Headers

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Scope, Receive, Send], Awaitable[None]]


async def read_body(receive: Receive, limit: int) -> tuple[bytes, bool]:
    """The body until it passes `limit` or its sender leaves, and whether that is all of it."""
    body = bytearray()
    while len(body) <= limit and (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        if not message.get("more_body"):
            return bytes(body), True
    return bytes(body), False


async def respond(send: Send, status: int, headers: Headers, body: bytes) -> None:
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    encoded.append((b"content-length", b"%d" % len(body)))
    await send({"type": "http.response.start", "status": status, "headers": encoded})
    await send({"type": "http.response.body", "body": body})
