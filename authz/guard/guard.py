"""Guards one request up to its Check: what to ask, and what the service may then see of it."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

from msgspec import to_builtins
from msgspec.structs import replace

from authz.api.spending import SHORT_LEASE_SECONDS, Call
from authz.errors import AuthzError, InvalidArgument
from authz.guard import strict_json
from authz.guard.admitted import Admitted
from authz.guard.bodies import MOST_BYTES_INLINE, body_size, body_text, reading_cost
from authz.guard.doors import Door, Edits, Request
from authz.guard.mcp import Mcp
from authz.guard.models import Anthropic, OpenAi
from authz.guard.protocols import Protocol
from authz.guard.rejections import Rejection, rejection
from authz.guard.routing import allows_preflight
from authz.guard.upstream import upstream_headers
from authz.rules.guards.hosts import is_ambiguous
from authz.rules.guards.targets import AMBIGUOUS, PREFIXES
from authz.rules.policy.route_table import Match
from authz.rules.tenants.tokens import SECRET_PREFIX
from authz.transport.headers import (
    API_KEY,
    AUTHORIZATION,
    GATEWAY,
    REQUEST_ID,
    Headers,
    credentials,
    spellings,
    usual_spelling,
    was_utf8,
)
from authz.values.decision import Decision, Denial, Reason, Target
from authz.values.fields import MAX_CONTENT_BYTES, MAX_URL_BYTES, OptionalName, is_metered
from authz.values.records import IDENTITIES
from authz.values.validation import read

_PROTOCOLS: dict[str, type[Protocol]] = {
    "http": Protocol,
    "mcp": Mcp,
    "openai": OpenAi,
    "anthropic": Anthropic,
}
_UNITS = ("units", "units_by_kind")
_AUTHORIZATION_WINS = "the token in Authorization is unknown, and that header wins over x-api-key"
_DOUBLED_TARGET = Denial(
    Reason.HOST_NOT_ALLOWED,
    "the target's header is repeated, misspelt or has a comma; send it once, with commas as %2C",
)
_UNREADABLE_TARGET = Denial(
    Reason.HOST_NOT_ALLOWED, "the target's header is not UTF-8; send it percent-encoded"
)


def plain_rejection(cause: Decision | AuthzError, request_id: str) -> Rejection:
    """The response to a request that has no route, and so no protocol."""
    return rejection(cause, request_id, Protocol.plain_error)


class Guard:
    """Builds one request's Check, and applies the answer.

    A door calls `identify` unless the request `is_free`, then `check`, then `admit` or `reject`.

    The guard does not deny a body or target that it cannot read, because that stage may only be
    observed. It flags the problem in the Check, and keeps the exact cause in `doubts`, by stage.
    """

    def __init__(
        self,
        door: Door,
        request: Request,
        match: Match,
        *,
        has_service: bool = False,
        expects_url: bool = True,
    ):
        """`has_service` says that the door knows of a service that guards the route's targets.

        `expects_url` is false if that service names no hosts and requires no URL.
        """
        self.door, self.request, self.route = door, request, (route := match.route)
        self.protocol = _PROTOCOLS[route.protocol](door, request, route)
        self.doubts: dict[str, Denial] = {}
        self.fields: dict[str, Any] = dict(route.check_fields)
        self._parameters = match.parameters
        self._has_service = has_service or route.capability.startswith(PREFIXES)
        # Behind a proxy, the default target is the request's own URL.
        self._target = route.target or (
            "request" if door.is_proxy and self._has_service and expects_url else "none"
        )
        self.has_target = False  # If true, a redirect may come from the fetched site.

    @property
    def is_free(self) -> bool:
        """Whether the request passes with no Check."""
        return self.route.unguarded or self.is_free_preflight

    @property
    def is_free_preflight(self) -> bool:
        """A free preflight is not checked, so a route whose target is the request allows none."""
        return self._target != "request" and allows_preflight(self.route, self.request)

    def identify(self, facts: Mapping[str, Any] = {}) -> None:
        """Takes the fields of the Check that the application gives. Raises InvalidArgument."""
        fields, headers, route = self.fields, self.request.headers, self.route
        # None means "not given", except in an identity field, where the Check must refuse it.
        stated = {
            key: value for key, value in facts.items() if value is not None or key in IDENTITIES
        }
        if not stated.keys().isdisjoint(_UNITS):  # The two fields are one estimate, and must agree.
            stated = dict.fromkeys(_UNITS) | stated
        fields |= stated | {"capability": route.capability, "request_id": self.request.request_id}
        in_path = self._parameters.get("broker_id")
        if in_path is not None and fields.setdefault("broker_id", in_path) != in_path:
            raise InvalidArgument.at("broker_id", "in the path is not the one that is calling")
        if route.user_header:
            fields.setdefault("user", _user_in(headers, route.user_header))

        needs_token = is_metered(route.capability) or "broker_id" not in fields
        if needs_token or self.door.is_proxy:
            self.fields = credentials(headers, or_api_key=needs_token) | fields

    @property
    def reads_body(self) -> bool:
        route, door = self.route, self.door
        if route.body == "ignore" or not door.sees_body:
            return False
        if route.protocol != "http":  # Even a denial must repeat the message's id.
            return True
        if is_metered(route.capability):  # The Check denies a request with no token anyway.
            return bool(self.fields.get("token")) or door.is_proxy
        return door.is_proxy or route.body == "scan" or bool(route.target_field)

    def is_slow_to_read(self, body: bytes) -> bool:
        """Whether `check` should run on a thread, so that other requests do not wait for it."""
        return self.reading_cost(body) > MOST_BYTES_INLINE

    def reading_cost(self, body: bytes) -> int:
        return reading_cost(self.request.headers, body) if self.reads_body else 0

    def check(self, body: bytes = b"", *, whole: bool = True, size: int = 0) -> dict[str, Any]:
        """Returns the Check's arguments. `size` is the whole body's, if the door knows better."""
        fields, request, is_for_tenant = (
            self.fields,
            self.request,
            is_metered(self.route.capability),
        )
        size, url = max(size, body_size(request.headers, body)), ""
        if is_for_tenant or self.door.is_proxy:
            fields["path"] = request.path
        if is_for_tenant:
            fields.setdefault("with_budgets", True)
        if self.door.sees_response and self.door_reports:
            fields.setdefault("lease_seconds", SHORT_LEASE_SECONDS)
        if self.reads_body:
            url = self._read(body, whole)
            if (doubt := self.doubts.get("payment")) and doubt.reason is Reason.REQUEST_TOO_LARGE:
                size = max(size, MAX_CONTENT_BYTES + 1)  # The inflated size still binds the target.
        elif self.route.protocol != "http":
            fields["no_tool"] = True
        if self._has_service or self._target != "none" or "target" in fields:
            fields["target"] = self._target_of(url, size)
        return fields

    @property
    def door_reports(self) -> bool:
        """Whether this door reports the call's usage, and not the application or nobody."""
        return self.door.reports and self.route.settle in (None, "access_log")

    def explained(self, denied: Decision) -> Decision:
        """Adds the exact cause to a denial for which the authority knew only the general one."""
        headers = self.request.headers
        if denied.reason is Reason.TOKEN_UNKNOWN and (api_key := headers.get(API_KEY, "").strip()):
            bearer = credentials(headers).get("token")
            if api_key != bearer == self.fields.get("token"):
                return replace(denied, message=_AUTHORIZATION_WINS)
        for stage, reason in (("payment", Reason.BODY_UNREADABLE), ("target", AMBIGUOUS.reason)):
            if denied.reason is reason and (doubt := self.doubts.get(stage)):
                return replace(denied, reason=doubt.reason, message=doubt.message)
        return denied

    def reject(self, cause: Decision | AuthzError) -> Rejection:
        cause = self.explained(cause) if isinstance(cause, Decision) else cause
        return self.protocol.rejection(cause)

    def admit(self, call: Call) -> Admitted:
        self.protocol.admit(call.decision)
        # The text may be large, and is no longer needed.
        recheck = {key: value for key, value in self.fields.items() if key != "content"}
        self.fields = recheck
        return Admitted(
            call,
            self.route,
            self.protocol,
            recheck,
            has_target=self.has_target,
            reports=self.door_reports,
        )

    def request_edits(self, decision: Decision) -> Edits:
        """The changes to an allowed request's headers. The service never gets the token."""
        headers, edits = self.request.headers, dict(self.protocol.request_edits)
        if self.door.is_proxy:
            edits |= dict.fromkeys(filter(_imitates_our_header, headers)) | upstream_headers(
                decision
            )
        if (body := self.protocol.new_body) is not None:
            edits |= {"content-length": str(len(body)), "transfer-encoding": None}
        given = self.fields
        if self.is_free:  # A route that names a capability is sent tokens even while unguarded.
            given = credentials(headers, or_api_key=bool(self.route.capability))
        token, api_key = given.get("token"), headers.get(API_KEY, "").strip()
        if self.door.is_proxy or (token and token == credentials(headers).get("token")):
            edits[AUTHORIZATION] = None
        # Any other value of this header is the service's own business.
        if api_key and (api_key == token or SECRET_PREFIX in api_key):
            edits[API_KEY] = None
        if (
            (header := self.route.target_header)
            and decision.obligations
            and decision.obligations.url
        ):
            edits[header] = decision.obligations.url
        return edits

    def _read(self, body: bytes, whole: bool) -> str:
        """Adds what the body says to the Check, and returns any URL that it names."""
        found, url = self.protocol.read(body, whole=whole), ""
        # The request could be any call, so it is denied even if the stage is only observed.
        if isinstance(found, Denial):
            self.doubts["payment"] = found
            self.fields |= {"no_tool": True, "content_unreadable": True, "enforce": True}
            return url
        self.fields |= found
        if isinstance(text := body_text(self.request.headers, body, whole=whole), Denial):
            self.doubts["payment"], self.fields["content_unreadable"] = text, True
        else:
            self.fields["content"] = text
        if keys := self.route.target_field:
            try:
                if not whole:
                    raise strict_json.Unreadable("may not have reached the authority whole")
                url = strict_json.value_at(self.protocol.arguments(body), keys, str) or ""
                # Some frameworks merge the query into the body's fields.
                query = parse_qsl(self.request.path.partition("?")[2], keep_blank_values=True)
                names = {strict_json.folded(re.split(r"[\[.]", name)[0]) for name, _ in query}
                if strict_json.folded(keys[0]) in names:
                    raise strict_json.Unreadable(f"has {keys[0]} in its query; send it in the body")
            except strict_json.Unreadable as cause:
                self.doubts["target"] = Denial(Reason.HOST_NOT_ALLOWED, f"the request {cause}")
        return url

    def _target_of(self, url: str, size: int) -> dict[str, Any]:
        headers = self.request.headers
        if self._target == "request":
            url = self.request.url
        elif header := self.route.target_header:
            url = headers.get(header, "")
            if _is_doubled(headers, header):  # The service might fetch either URL.
                self.doubts["target"] = _DOUBLED_TARGET
            elif not was_utf8(url):
                self.doubts["target"] = _UNREADABLE_TARGET
        given: dict[str, Any] = to_builtins(
            read(Target, self.fields.get("target", {}), at="target")
        )
        target = {"url": url, "origin": headers.get("origin"), "request_bytes": size} | given
        url = given.get("url", url)
        # The service may fetch the URL as it was sent, so every parser must find the same host.
        if 0 < len(url) <= MAX_URL_BYTES and is_ambiguous(url):
            self.doubts.setdefault("target", AMBIGUOUS)
        # An MCP server wraps what it fetches in JSON-RPC, so a redirect is its router's own.
        target_is_declared = self.door.is_proxy or self.route.protocol != "http"
        self.has_target = bool(url) or self._target != "none" or not target_is_declared
        return target | ({"ambiguous": True} if "target" in self.doubts else {})


def _user_in(headers: Headers, header: str) -> str | None:
    """Reads the user's name. A second value is refused, since only the client can have sent it."""
    given = headers.get(header, "")
    if _is_doubled(headers, header):
        complaint = "is repeated, misspelt or has a comma; only the proxy may name the user, once"
        raise InvalidArgument.at(header, complaint)
    if not was_utf8(given):  # Different names would share one budget.
        raise InvalidArgument.at(header, "must be UTF-8 text")
    user: str | None = read(OptionalName, given, at=header)
    return user


def _is_doubled(headers: Headers, header: str) -> bool:
    """Whether the header has a comma, which joins repeats, or also came in another spelling."""
    return "," in headers.get(header, "") or bool(spellings(headers, header) - {header})


def _imitates_our_header(name: str) -> bool:
    usual = usual_spelling(name)
    return usual.startswith("x-authz-") or (usual != name and usual in (GATEWAY, REQUEST_ID))
