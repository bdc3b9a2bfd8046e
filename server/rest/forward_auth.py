"""Forward-auth, for nginx and Traefik. The query string holds the route's settings."""

from authz import AuthzError, Decision
from authz.transport.bodies import body_size
from authz.transport.rejections import rejection
from authz.values.fields import MAX_CONTENT_BYTES

from ..dispatch.proxied import ProxiedRequest, Route, judge, upstream_headers
from .endpoints import Endpoint, Exchange, Reply

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


async def _forward_auth(exchange: Exchange) -> Reply:
    caller, options, headers = exchange.admit(), exchange.query(), exchange.headers
    if options.get("proxy") == "nginx":
        del options["proxy"]
    asked = ProxiedRequest(
        exchange.request_id,
        headers,
        origin=headers.get("x-forwarded-proto", "") + "://" + headers.get("x-forwarded-host", ""),
        path=headers.get("x-forwarded-uri", ""),
        size=body_size(headers, exchange.body),
        body=exchange.take_body(),
        whole=True,
    )
    decision, _ = await judge(exchange.dispatcher, caller, Route, options, asked)
    return Reply(200, b"", upstream_headers(decision)) if decision else _refusal(exchange, decision)


def _refusal(exchange: Exchange, cause: Decision | AuthzError) -> Reply:
    status, told, text = rejection(cause, exchange.request_id)
    # nginx drops the body, and turns any status but 401 and 403 into 500.
    if b"proxy=nginx" in exchange.scope["query_string"].split(b"&"):
        return Reply(403, b"", told | {"x-authz-status": str(status), "x-authz-denial": text})
    return Reply(status, text.encode(), told)


ENDPOINTS = (
    Endpoint(_METHODS, "/v1/forward-auth", "check", _forward_auth, MAX_CONTENT_BYTES, _refusal),
)
