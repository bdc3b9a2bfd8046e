"""What every route does alike: admit the caller, read JSON, answer JSON, and name errors."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from authz import AuthzError, Forbidden, InvalidArgument
from authz.errors import Problem
from authz.files import parse, parse_json
from authz.headers import REQUEST_ID, given_request_id, header_map
from authz.validation import wrong_type
from authz.wire import RPCS

from ..addresses import is_loopback
from ..callers import Caller
from ..desk import Desk, Fields
from ..threads import SheddingPool, refuse_if_shed

T = TypeVar("T")

# The largest content, with every character of it escaped.
_LARGEST_BODY_BYTES = 8 * 1024 * 1024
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


class Exchange:
    """One request, and the means to answer it."""

    def __init__(self, request: Request, desk: Desk, pool: SheddingPool, operation: str) -> None:
        self.request, self.desk, self.operation, self._pool = request, desk, operation, pool
        self.headers = header_map((k.decode("latin-1"), v) for k, v in request.scope["headers"])
        self.request_id = given_request_id(self.headers) or next(desk.request_ids)
        self.headers[REQUEST_ID] = self.request_id

    def admit(self) -> Caller:
        return self.desk.gate.admit(self.operation, self.headers)

    async def blocking(self, work: Callable[[], T]) -> T:
        """Run what may wait for the store, away from the event loop."""

        def run() -> T:
            refuse_if_shed()
            return work()

        return await asyncio.wrap_future(self._pool.submit(run))

    async def perform(self, caller: Caller, fields: Fields) -> Fields:
        """The route's operation, answered in the shape of its RPC's response."""
        result = await self.blocking(
            lambda: self.desk.perform(self.operation, fields, caller, self.headers)
        )
        return RPCS[self.operation].response_fields(result)

    async def body(self, limit: int) -> bytes:
        """The body, cut short once it has passed `limit`."""
        body = bytearray()
        async for chunk in self.request.stream():
            body += chunk
            if len(body) > limit:
                break
        return bytes(body)

    async def fields(self) -> Fields:
        # A page can make a browser post a form anywhere, but not post JSON.
        kind = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind != "application/json":
            raise _NotJson.at("content-type", "must be application/json")
        body = await self.body(_LARGEST_BODY_BYTES)
        if len(body) > _LARGEST_BODY_BYTES:
            raise _TooLarge.at("body", f"is larger than the limit of {_LARGEST_BODY_BYTES:,} bytes")
        fields = parse(body, parse_json, "the body")
        if not isinstance(fields, dict):
            raise InvalidArgument([Problem(("body",), str(wrong_type("an object", fields)))])
        return fields

    def query(self, *, lists: Sequence[str] = ()) -> Fields:
        """The query string. Those named in `lists` may be repeated, or parted by commas."""
        fields: Fields = {}
        for name, value in self.request.query_params.multi_items():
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
    # Admits the caller, and returns a Response or what is to be its JSON.
    answer: Callable[[Exchange], Awaitable[Any]]

    def route(self, desk: Desk, pool: SheddingPool) -> Route:
        async def respond(request: Request) -> Response:
            exchange = Exchange(request, desk, pool, self.operation)
            try:
                if desk.gate.file is None:
                    _require_local_host(exchange.headers.get("host", ""))
                answer = await self.answer(exchange)
                response = answer if isinstance(answer, Response) else json_response(answer)
            except ClientDisconnect:
                response = Response(status_code=400)
            except Exception as error:
                failure = desk.note_failure(error, self.operation, exchange.request_id)
                response = error_response(failure)
            response.headers[REQUEST_ID] = exchange.request_id
            return response

        return Route(self.path, respond, methods=self.methods, name=self.operation)


def _require_local_host(host: str) -> None:
    """A page whose own name has been pointed at 127.0.0.1 still sends that name."""
    if not is_loopback(re.sub(r":[0-9]*\Z", "", host)):
        raise Forbidden("without --keys, the Host header must be localhost or a loopback address")


def json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def error_response(error: AuthzError) -> Response:
    body = {"code": error.code, "message": str(error)}
    if isinstance(error, InvalidArgument) and error.field:
        body["field"] = error.field
    special: dict[type, int] = {_TooLarge: 413, _NotJson: 415}
    return json_response({"error": body}, special.get(type(error), _STATUSES[error.code]))
