"""Guarding an HTTP request: which parts are checked, and the response to a denial.

The middleware, Envoy's service and forward-auth share this, so tenants see the same behaviour.
"""

import json
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple

from authz.errors import AuthzError, Forbidden, InvalidArgument, Unauthenticated
from authz.rules.budgets.events import UsageStatus
from authz.rules.budgets.windows import SECONDS_A_DAY
from authz.transport.headers import REQUEST_ID, Headers, number_in
from authz.values.decision import Decision, Denial, Reason
from authz.values.fields import MAX_CONTENT_BYTES

_LENGTHS = ("content-length", "x-forwarded-content-length")
_STATUSES = {
    Reason.TOKEN_MISSING: HTTPStatus.UNAUTHORIZED,
    Reason.TOKEN_UNKNOWN: HTTPStatus.UNAUTHORIZED,
    Reason.TOKEN_REVOKED: HTTPStatus.UNAUTHORIZED,
    Reason.TOKEN_EXPIRED: HTTPStatus.UNAUTHORIZED,
    Reason.GATEWAY_MISMATCH: HTTPStatus.UNAUTHORIZED,
    Reason.REQUEST_TOO_LARGE: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    Reason.POLICY_UNSUPPORTED: HTTPStatus.SERVICE_UNAVAILABLE,
    Reason.NO_PROVIDER: HTTPStatus.SERVICE_UNAVAILABLE,
    Reason.REQUEST_BUDGET_EXHAUSTED: HTTPStatus.TOO_MANY_REQUESTS,
    Reason.UNIT_BUDGET_EXHAUSTED: HTTPStatus.TOO_MANY_REQUESTS,
    Reason.COST_BUDGET_EXHAUSTED: HTTPStatus.TOO_MANY_REQUESTS,
}


def null_identities(check: Mapping[str, object]) -> list[str]:
    """Names the fields that are given as null, where null skips a stage.

    Such a null is more often a missing header, session or variable than a choice.
    """
    return [name for name in ("broker_id", "role", "token") if check.get(name, "") is None]


def refuse_null_identities(check: Mapping[str, object]) -> None:
    for name in null_identities(check):
        raise InvalidArgument.at(name, "must not be null, since that would skip its stage")


def body_size(headers: Headers, body: bytes) -> int:
    """The size of the whole body, of which `body` may be only the beginning."""
    stated = (number_in(headers, name) or 0 for name in _LENGTHS)
    return max(len(body), *stated)


def target_of(headers: Headers, size: int, url: str = "") -> dict[str, object]:
    return {"url": url, "origin": headers.get("origin"), "request_bytes": size}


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


def usage_status(http_status: int) -> UsageStatus:
    """How a call ended, judging by its HTTP status. Zero means that there was no response."""
    if http_status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return UsageStatus.UPSTREAM_ERROR
    if http_status >= HTTPStatus.BAD_REQUEST:
        return UsageStatus.CLIENT_ERROR
    return UsageStatus.OK if http_status else UsageStatus.UNSPECIFIED


class Rejection(NamedTuple):
    status: int
    headers: dict[str, str]
    body: str


def rejection(cause: Decision | AuthzError, request_id: str) -> Rejection:
    headers = {"content-type": "application/json", REQUEST_ID: request_id}
    if isinstance(cause, Decision):
        reason, message = cause.reason.value, cause.message
        status = _STATUSES.get(cause.reason, HTTPStatus.FORBIDDEN)
        if status is HTTPStatus.UNAUTHORIZED:
            headers["www-authenticate"] = "Bearer"
        if status is HTTPStatus.TOO_MANY_REQUESTS and cause.budget:
            wait = cause.budget.resets_at.timestamp() - time.time()
            headers["retry-after"] = str(min(max(int(wait) + 1, 1), SECONDS_A_DAY))
    elif isinstance(cause, InvalidArgument):
        reason, message, status = cause.code, str(cause), HTTPStatus.FORBIDDEN
    else:  # The tenant cannot fix this error, so it is given no details.
        reason, status = cause.code, HTTPStatus.SERVICE_UNAVAILABLE
        message = "the authority cannot decide now; retry shortly"
        if isinstance(cause, Unauthenticated | Forbidden):
            message = "this service may not ask the authority; its operator must fix its key"
    body = {"allowed": False, "reason": reason, "message": message, "request_id": request_id}
    return Rejection(int(status), headers, json.dumps(body))
