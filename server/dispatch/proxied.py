"""Turns a proxy's request into a Check. Envoy's service and forward-auth both use this."""

from collections.abc import Mapping
from math import inf
from string import punctuation
from typing import Annotated, TypeVar
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import asdict

from authz import CheckRequest, Decision, InvalidArgument, Obligations, Reason
from authz.transport.bodies import body_text
from authz.transport.headers import REQUEST_ID, Headers, credentials
from authz.transport.http_guard import target_of
from authz.values.decision import Denial
from authz.values.fields import CapabilityName, Name, one_of
from authz.values.records import Record
from authz.values.validation import read

from .callers import Caller
from .dispatcher import Dispatcher

_CHECKED = ("capability", "provider", "broker_id", "role", "cluster")
_HEADER_SAFE = punctuation.replace("%", "").replace(",", "")
_DOUBLED_TARGET = Denial(
    Reason.HOST_NOT_ALLOWED,
    "the target's header is repeated or has a comma; send it once, with any comma as %2C",
)


class Route(Record):
    """A route's settings. They come from the proxy's configuration, never from its client."""

    capability: CapabilityName
    provider: Name | None = None
    broker_id: Name | None = None
    role: Name | None = None
    cluster: Name | None = None
    target: Name = "request"  # the URL to check: "request", "none", or the name of a header
    body: Annotated[str, one_of("scan", "ignore")] = "scan"

    def has_target(self, guarded: bool) -> bool:
        """Whether a URL is judged. `guarded` says that the capability has a guard on targets."""
        return self.target != "none" and (guarded or self.target != "request")


AnyRoute = TypeVar("AnyRoute", bound=Route)


class ProxiedRequest(Struct):
    request_id: str
    headers: Headers
    origin: str  # scheme and host
    path: str
    body: bytes
    size: int  # of the whole body, as far as is known
    whole: bool


async def judge(
    dispatcher: Dispatcher,
    caller: Caller,
    kind: type[AnyRoute],
    options: Mapping[str, str],
    asked: ProxiedRequest,
    deadline: float = inf,
) -> tuple[Decision, AnyRoute | None]:
    """Decides a proxy's request. Also returns its route, unless its settings are invalid."""
    try:
        route = read(kind, dict(options))
    except InvalidArgument as error:
        # A misspelt broker_id would skip a stage, so an unknown key is as bad as no capability.
        denial = Denial(Reason.ROUTE_UNMAPPED, f"fix the route in the proxy's settings: {error}")
        return dispatcher.deny(denial, asked.request_id, None, caller), None

    named = {key: getattr(route, key) for key in _CHECKED} | credentials(asked.headers)
    sent = _fields_from(asked, route, dispatcher.core.config.guards_target(route.capability))
    asked.body = b""  # Only the Check's text is counted against the memory of the queues.
    if isinstance(sent, Denial):
        return dispatcher.deny(sent, asked.request_id, read(CheckRequest, named), caller), route
    (decision,) = await dispatcher.check([read(CheckRequest, named | sent)], caller, {}, deadline)
    return decision, route


def _fields_from(asked: ProxiedRequest, route: Route, guarded: bool) -> dict[str, object] | Denial:
    """The fields of the Check that come from the request itself, rather than from its route."""
    content = (
        body_text(asked.headers, asked.body, whole=asked.whole) if route.body == "scan" else ""
    )
    if isinstance(content, Denial):
        return content
    fields: dict[str, object] = {
        "request_id": asked.request_id,
        "path": asked.path,
        "content": content,
    }
    url = {"request": asked.origin + asked.path, "none": ""}.get(route.target)
    if url is None or guarded:
        # A repeated header arrives joined by a comma, and the service might fetch either URL.
        if url is None and "," in (url := asked.headers.get(route.target.lower(), "")):
            return _DOUBLED_TARGET
        fields["target"] = target_of(asked.headers, asked.size, url)
    return fields


def upstream_headers(decision: Decision) -> dict[str, str]:
    """The headers for the guarded service. Values are percent-encoded, so any name is safe."""
    obligations = asdict(decision.obligations or Obligations())
    owner, url = obligations.pop("browser_owner"), obligations.pop("url")
    told = {
        "tenant": decision.tenant,
        "reservation": decision.reservation_id,
        "browser_agent": owner and owner.agent,
        "browser_user": owner and owner.user,
        **obligations,
    }
    values = {name: _encoded(value) for name, value in told.items() if value is not None}
    if decision.providers:
        values["providers"] = ",".join(map(_encoded, decision.providers))
    if url:
        values["url"] = url  # already ASCII
    headers = {"x-authz-" + name.replace("_", "-"): value for name, value in values.items()}
    return headers | {REQUEST_ID: decision.request_id}


def _encoded(value: object) -> str:
    return quote(str(value), safe=_HEADER_SAFE)
