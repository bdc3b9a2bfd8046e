"""Turns a guarded request's body into text for the payment guard."""

from authz.transport.headers import Headers, number_in
from authz.values.decision import Denial, Reason
from authz.values.fields import MAX_CONTENT_BYTES

_LENGTHS = ("content-length", "x-forwarded-content-length")


def body_size(headers: Headers, body: bytes) -> int:
    """The size of the whole body, of which `body` may be only the beginning."""
    stated = (number_in(headers, name) or 0 for name in _LENGTHS)
    return max(len(body), *stated)


def body_text(headers: Headers, body: bytes, *, whole: bool = True) -> str | Denial:
    """Returns the body as text for the payment guard, or a denial if the guard cannot read it."""
    if len(body) > MAX_CONTENT_BYTES:
        message = f"the body is larger than the limit of {MAX_CONTENT_BYTES:,} bytes; send less"
        return Denial(Reason.REQUEST_TOO_LARGE, message)
    if not whole:
        return _unreadable("did not reach the authority whole", "send less")
    if body and headers.get("content-encoding", "").lower() not in ("", "identity"):
        return _unreadable("is compressed", "send it uncompressed")
    try:
        if b"\0" not in body:  # UTF-16 text has NUL bytes, and would otherwise decode as UTF-8.
            return body.decode()
    except UnicodeDecodeError:
        pass
    return _unreadable("is not UTF-8 text", "send text")


def _unreadable(cause: str, remedy: str) -> Denial:
    return Denial(
        Reason.BODY_UNREADABLE,
        f"the body {cause}, so it cannot be scanned for payment data; "
        f"{remedy}, or have the route ignore bodies",
    )
