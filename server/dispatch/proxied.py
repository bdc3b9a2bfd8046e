"""A request that a proxy asks about. Envoy's door and forward-auth both come here."""

from collections.abc import Mapping
from string import punctuation
from typing import Annotated, NamedTuple
from urllib.parse import quote

from msgspec.structs import asdict

from authz import Decision, InvalidArgument, Obligations, Reason
from authz.transport.headers import REQUEST_ID, Headers, credentials
from authz.transport.http_guard import body_text, target_of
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
    """What the proxy's configuration says of a route. A client has no say in any of it."""

    capability: CapabilityName
    provider: Name | None = None
    broker_id: Name | None = None
    role: Name | None = None
    cluster: Name | None = None
    target: Name = "request"  # whose URL a service judges: "request", "none", or a header's name
    body: Annotated[str, one_of("scan", "ignore")] = "scan"


class ProxiedRequest(NamedTuple):
    request_id: str
    headers: Headers
    origin: str  # scheme and host
    path: str
    body: bytes
    size: int  # of the whole body, as far as is known
    whole: bool


def judge(
    dispatcher: Dispatcher,
    caller: Caller,
    kind: type[Route],
    options: Mapping[str, str],
    asked: ProxiedRequest,
) -> tuple[Decision, Route | None]:
    try:
        route = read(kind, dict(options))
    except InvalidArgument as error:
        # A misspelt broker_id would skip a stage, so an unknown key is as bad as no capability.
        denial = Denial(Reason.ROUTE_UNMAPPED, f"mend the route in the proxy's settings: {error}")
        return dispatcher.deny(denial, asked.request_id, {}, caller), None

    check = {key: value for key in _CHECKED if (value := getattr(route, key))}
    content = ""
    if route.body == "scan":
        text = body_text(asked.headers, asked.body, whole=asked.whole)
        if isinstance(text, Denial):
            return dispatcher.deny(text, asked.request_id, check, caller), route
        content = text
    check |= credentials(asked.headers)
    check |= {"request_id": asked.request_id, "path": asked.path, "content": content}
    url = {"request": asked.origin + asked.path, "none": ""}.get(route.target)
    if url is None or dispatcher.authority.guards_target(route.capability):
        # Repeats of a header come joined, and the service might fetch the one that was not judged.
        if url is None and "," in (url := asked.headers.get(route.target.lower(), "")):
            return dispatcher.deny(_DOUBLED_TARGET, asked.request_id, check, caller), route
        check["target"] = target_of(asked.headers, asked.size, url)
    return dispatcher.perform("check", check, caller, {}), route


def upstream_headers(decision: Decision) -> dict[str, str]:
    """What the guarded service is told. Names are percent-encoded, so any can be a header."""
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
