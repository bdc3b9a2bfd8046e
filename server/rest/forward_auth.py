"""Forward-auth, for nginx and Traefik. The query string is the route; 2xx is the only yes."""

from authz import AuthzError, Decision
from authz.fields import MAX_CONTENT_BYTES
from authz.headers import number_in
from authz.web import rejection

from ..proxied import ProxiedRequest, Route, judge, upstream_headers
from .endpoints import Endpoint, Exchange, Reply

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


async def _forward_auth(exchange: Exchange) -> Reply:
    caller, options, headers = exchange.admit(), exchange.query(), exchange.headers
    for_nginx = options.get("proxy") == "nginx" and options.pop("proxy")
    body = await exchange.body(MAX_CONTENT_BYTES)
    asked = ProxiedRequest(
        exchange.request_id,
        headers,
        origin=headers.get("x-forwarded-proto", "") + "://" + headers.get("x-forwarded-host", ""),
        path=headers.get("x-forwarded-uri", ""),
        body=body,
        size=max(len(body), number_in(headers, "x-forwarded-content-length") or 0),
        whole=True,
    )
    outcome: Decision | AuthzError
    try:
        outcome, _ = await exchange.blocking(
            lambda: judge(exchange.desk, caller, Route, options, asked)
        )
    except AuthzError as error:
        outcome = exchange.desk.note_failure(error, "check", asked.request_id)
    if isinstance(outcome, Decision) and outcome.allowed:
        return Reply(200, b"", upstream_headers(outcome))

    status, told, text = rejection(outcome, asked.request_id)
    if for_nginx:  # It drops the body, and turns any status but 401 and 403 into 500.
        return Reply(403, b"", told | {"x-authz-status": str(status), "x-authz-denial": text})
    return Reply(status, text.encode(), told)


ENDPOINTS = (Endpoint(_METHODS, "/v1/forward-auth", "check", _forward_auth),)
