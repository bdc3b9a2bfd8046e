"""What the routes share: admitting the caller, reading JSON, and replying with JSON or an error."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
from starlette.datastructures import QueryParams

from authz import AuthzError, Forbidden, InvalidArgument
from authz.scheduling.tasks import in_event_loop
from authz.transport.asgi import Message, Receive, Scope, Send, read_body, respond
from authz.transport.headers import REQUEST_ID, Headers, given_request_id, header_map
from authz.transport.protobuf import RPCS
from authz.values.formats import parse, parse_json
from authz.values.validation import wrong_type

from ..dispatch.admission import ByteLimit
from ..dispatch.callers import Caller, is_loopback
from ..dispatch.dispatcher import Dispatcher

T = TypeVar("T")
Fields = dict[str, Any]

# This has room for the largest content, with every character of it escaped.
_LARGEST_BODY_BYTES = 8 * 1024 * 1024
_SMALL_BODY_BYTES = 16 * 1024
_STALLED_SECONDS = 5
# More than the largest manifest can have. Each value takes some 60 bytes once it is parsed.
_MOST_VALUES = 150_000
_has_too_many_values = re.compile(
    rb'(?s)(?:(?:"(?:[^"\\]++|\\.)*+"|[^",\[{]++)*+[,\[{]){%d}+' % _MOST_VALUES
).match
_JSON = {"content-type": "application/json"}
_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "FAILED_PRECONDITION": 409,
    "INTERNAL": 500,
    "UNAVAILABLE": 503,
}


class _TooLarge(InvalidArgument):
    pass


class _NotJson(InvalidArgument):
    pass


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: Headers


def json_reply(value: object, status: int = 200) -> Reply:
    return Reply(status, msgspec.json.encode(value), _JSON)


def error_reply(error: AuthzError) -> Reply:
    body = {"code": error.code, "message": str(error)}
    if isinstance(error, InvalidArgument) and error.field:
        body["field"] = error.field
    special: dict[type, int] = {_TooLarge: 413, _NotJson: 415}
    return json_reply({"error": body}, special.get(type(error), _STATUSES[error.code]))


class Exchange:
    """One request, and the means to answer it."""

    def __init__(
        self,
        scope: Scope,
        receive: Receive,
        dispatcher: Dispatcher,
        bodies: ByteLimit,
        operation: str,
    ) -> None:
        self.scope, self.dispatcher, self.operation = scope, dispatcher, operation
        self._receive, self._bodies, self._size = receive, bodies, 0
        self.headers = header_map([(k.decode("latin-1"), v) for k, v in scope["headers"]])
        self.request_id = given_request_id(self.headers) or next(dispatcher.request_ids)

    def admit(self) -> Caller:
        return self.dispatcher.callers.admit(self.operation, self.headers)

    async def blocking(self, work: Callable[[], T]) -> T:
        """Runs work that may block on the thread pool, away from the event loop."""
        return await in_event_loop(self.dispatcher.pool.run(work, self._size))

    async def perform(self, caller: Caller, fields: Fields) -> Fields:
        """Parses and dispatches a request. The result has the shape of its RPC's response."""
        rpc, headers = RPCS[self.operation], self.headers | {REQUEST_ID: self.request_id}
        # Parsing happens on the thread too, because a large manifest takes a while.
        result = await self.blocking(
            lambda: self.dispatcher.perform(rpc.parse(fields), caller, headers)
        )
        return rpc.response_fields(result)

    async def body(self, limit: int) -> bytes:
        """The body, cut short once it has passed `limit`."""
        try:
            body, whole = await read_body(self._receive_counted, limit)
        finally:
            if self._size > _SMALL_BODY_BYTES:
                self._bodies.give_back(self._size)
        if not whole and len(body) <= limit:
            raise InvalidArgument.at("body", "ended early")
        return body

    async def _receive_counted(self) -> Message:
        """Sheds a large body if too many are arriving at once, or if its sender stalls."""
        if self._size <= _SMALL_BODY_BYTES:
            message, taken = await self._receive(), 0
        else:
            try:
                async with asyncio.timeout(_STALLED_SECONDS):
                    message, taken = await self._receive(), self._size
            except TimeoutError:
                raise InvalidArgument.at("body", "stopped arriving") from None
        size = self._size + len(message.get("body", b""))
        if size > _SMALL_BODY_BYTES:
            self._bodies.take(size - taken)
        self._size = size
        return message

    async def fields(self) -> Fields:
        # A web page can make a browser post a form to any site, but cannot make it post JSON.
        kind = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind != "application/json":
            raise _NotJson.at("content-type", "must be application/json")
        body = await self.body(_LARGEST_BODY_BYTES)
        if len(body) > _LARGEST_BODY_BYTES:
            raise _TooLarge.at("body", f"is larger than the limit of {_LARGEST_BODY_BYTES:,} bytes")
        if len(body) > _MOST_VALUES and _has_too_many_values(body):
            raise _TooLarge.at("body", f"has more than the limit of {_MOST_VALUES:,} values")
        fields = parse(body, parse_json, "the body")
        if not isinstance(fields, dict):
            raise InvalidArgument.at("body", str(wrong_type("an object", fields)))
        return fields

    def query(self, *, lists: Sequence[str] = ()) -> Fields:
        """The query string. Those named in `lists` may be repeated, or comma-separated."""
        fields: Fields = {}
        query = self.scope["query_string"]
        if any(part and b"=" not in part for part in query.split(b"&")):  # The part may be a token.
            raise InvalidArgument.at("query", "has a part that is not NAME=VALUE")
        for name, value in QueryParams(query).multi_items():
            if name in lists:
                fields.setdefault(name, []).extend(filter(None, map(str.strip, value.split(","))))
            elif name in fields:
                raise InvalidArgument.at(name, "is given more than once")
            else:
                numeric = name == "page_size" and re.fullmatch("-?[0-9]{1,18}", value)
                fields[name] = int(value) if numeric else value
        return fields


class Endpoint(NamedTuple):
    methods: Sequence[str]
    path: str
    operation: str
    # Admits the caller, and returns a Reply or a value to send as JSON.
    answer: Callable[[Exchange], Awaitable[Any]]


class Responder:
    """An endpoint as an ASGI application."""

    def __init__(self, endpoint: Endpoint, dispatcher: Dispatcher, bodies: ByteLimit) -> None:
        self._endpoint, self._dispatcher, self._bodies = endpoint, dispatcher, bodies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint, dispatcher = self._endpoint, self._dispatcher
        exchange = Exchange(scope, receive, dispatcher, self._bodies, endpoint.operation)
        try:
            if dispatcher.callers.file is None:
                _require_local_host(exchange.headers.get("host", ""))
            answer = await endpoint.answer(exchange)
            reply = answer if isinstance(answer, Reply) else json_reply(answer)
        except Exception as error:
            reply = error_reply(
                dispatcher.note_failure(error, endpoint.operation, exchange.request_id)
            )
        told = {**reply.headers, REQUEST_ID: exchange.request_id}
        await respond(send, reply.status, told, reply.body)


def _require_local_host(host: str) -> None:
    """Stops DNS rebinding: a web page whose name resolves to 127.0.0.1 still sends that name."""
    if not is_loopback(re.sub(r":[0-9]*\Z", "", host)):
        raise Forbidden("without --keys, the Host header must be localhost or a loopback address")
